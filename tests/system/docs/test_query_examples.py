"""The examples that are queries, each against plain Python: on its own input, and on the user's."""

import json
import math
import random
import re
import runpy
import sys
import sysconfig
import zlib
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import pytest
from support import LOCAL, ROOT, run

LIBRARY = Path(sysconfig.get_path("stdlib"))


@pytest.fixture
def as_it_is(tmp_path):
    return lambda name: run(tmp_path, *LOCAL, ROOT / "examples" / name).stdout.splitlines()


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """It runs in this process, on the cluster that is already up."""
    monkeypatch.chdir(tmp_path)

    def output(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return output


@pytest.fixture
def texts(tmp_path):
    """Three topics. Each has a text, a copy, two edited copies and another text; then come the odd files."""
    chance, contents = random.Random(1), []
    for topic in ("sea", "élan", "sky"):
        words = [topic + a + b for a in "abcdef" for b in "abcdef"]
        text = chance.choices(words, k=300)
        edits = [[*text[:-cut], *chance.choices(words, k=cut)] for cut in (10, 60)]
        for each in (text, text, *edits, chance.choices(words, k=300)):
            contents.append("\n".join(" ".join(each[n : n + 9]) for n in range(0, 300, 9)).encode())
    (tmp_path / "texts").mkdir()
    for number, content in enumerate([*contents, b"", b"", b"a \xff B", b"a b"]):
        (tmp_path / "texts" / f"{number:02} a.txt").write_bytes(content)
    return sorted((tmp_path / "texts").iterdir())


def text_of(path):
    return path.read_text(encoding="utf-8", errors="replace")


def words_of(path, pattern=r"\w+"):
    return re.findall(pattern, text_of(path).lower())


def test_grep(as_it_is, example, texts, capsys):
    def plain(pattern, paths):
        return [f"{p}:{line}" for p in paths for line in text_of(p).splitlines() if re.search(pattern, line)]

    assert as_it_is("grep.py") == plain(r"^class \w", sorted(LIBRARY.glob("asyncio/*.py"))) != []
    assert example("grep.py", "élana[ab]|B$", texts[0].parent) == plain("élana[ab]|B$", texts) != []
    with pytest.raises(SystemExit):
        example("grep.py", "(")
    assert "not a regular expression" in capsys.readouterr().err


def test_reverse_links(as_it_is, example, tmp_path):
    def plain(links):
        targets = sorted({target for _, target in links})
        return [f"{end}\t" + " ".join(sorted({a for a, b in links if b == end})) for end in targets]

    assert as_it_is("reverse_links.py") == plain([(f"page{n % 17}", f"page{n**2 % 23}") for n in range(100)])
    chance = random.Random(2)
    links = [(str(chance.randrange(90)), str(chance.randrange(40))) for _ in range(3000)]
    (tmp_path / "links").write_text("# From To\n\n" + "".join(f"{a}\t{b}\n" for a, b in links))
    assert example("reverse_links.py", "links") == plain(links)


def test_inverted_index(as_it_is, example, texts):
    def plain(paths):
        index = defaultdict(Counter)
        for path in paths:
            for word in words_of(path):
                index[word][str(path)] += 1
        return [json.dumps({"word": word, "files": index[word]}) for word in sorted(index)]

    assert as_it_is("inverted_index.py") == plain(sorted(LIBRARY.glob("json/*.py"))) != []
    assert example("inverted_index.py", texts[0].parent) == plain(texts)


def test_near_duplicates(as_it_is, example, texts):
    def plain(paths, threshold):
        runs = {}
        for path in paths:
            if words := words_of(path):
                runs[path] = set(zip(*(words[n:] for n in range(5)), strict=False)) or {tuple(words)}
        pairs = [(len(runs[a] & runs[b]) / len(runs[a] | runs[b]), a, b) for a, b in combinations(runs, 2)]
        pairs.sort(key=lambda pair: -pair[0])
        return [f"{share:.3f}\t{a}\t{b}" for share, a, b in pairs if share >= threshold]

    assert as_it_is("near_duplicates.py") == plain(sorted(LIBRARY.glob("encodings/iso8859_*.py")), 0.8) != []
    assert example("near_duplicates.py", texts[0].parent, "--threshold", 0.9) == plain(texts, 0.9) != []


def clusters_in(output):
    found = {}
    for line in output:
        if line.startswith("\t"):
            found[next(reversed(found))].append(Path(line[1:]))
        else:
            found[line] = []
    return found


def test_cluster_documents_ends_where_each_is_nearest_its_own_centre(as_it_is):
    groups = list(clusters_in(as_it_is("cluster_documents.py")).values())
    counts = {path: Counter(words_of(path, r"[^\W\d_]{3,}")) for group in groups for path in group}
    spread = Counter(word for each in counts.values() for word in each)
    words = sorted(spread, key=lambda word: (-spread[word], word))[:2000]

    def vector(path):
        weights = [math.log(1 + counts[path][word]) * math.log(len(counts) / spread[word]) for word in words]
        length = math.hypot(*weights) or 1
        return [weight / length for weight in weights]

    vectors = [list(map(vector, group)) for group in groups]
    centres = [[sum(column) / len(group) for column in zip(*group, strict=True)] for group in vectors]
    assert len(groups) == 3
    for centre, group in zip(centres, vectors, strict=True):
        assert all(min(centres, key=lambda other: math.dist(each, other)) is centre for each in group)


def test_cluster_documents_finds_the_topics(example, texts):
    found = clusters_in(example("cluster_documents.py", *texts[:15]))
    topics = {frozenset(word[:-2] for word in words.split()): paths for words, paths in found.items()}
    assert topics == {frozenset([t]): texts[5 * n : 5 * n + 5] for n, t in enumerate(["sea", "élan", "sky"])}


def test_cluster_documents_needs_words(example, texts, capsys):
    with pytest.raises(SystemExit):
        example("cluster_documents.py", *texts[15:])
    assert "no words" in capsys.readouterr().err


def test_terasort(as_it_is, example, tmp_path):
    assert as_it_is("terasort.py")[0].startswith("valid: 20000 records in order")
    chance = random.Random(3)
    lines = [f"{chance.randrange(900):<10}{chance.random():<88}" for _ in range(3000)]
    (tmp_path / "in").write_text("".join(f"{line}\r\n" for line in lines))
    checksum = sum(zlib.crc32(line.encode()) for line in lines)
    assert example("terasort.py", "in", "out") == [f"valid: 3000 records in order, checksum {checksum:x}"]
    written = "".join(path.read_text() for path in sorted(tmp_path.glob("out/[!_.]*")))
    assert written.splitlines() == sorted(lines, key=lambda line: line[:10])


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        (["ac", "bd"], "out of order"),
        (["ba", "cd"], "out of order"),
        (["ab", "c"], "has"),
        (["ab", "ce"], "has"),
    ],
)
def test_terasort_refuses_a_wrong_output(example, tmp_path, parts, complaint):
    (tmp_path / "in").write_text("d\nb\na\nc\n")
    (tmp_path / "out").mkdir()
    for number, part in enumerate(parts):
        (tmp_path / "out" / str(number)).write_text("\n".join(part))
    with pytest.raises(SystemExit, match=f"invalid: .*{complaint}"):
        example("terasort.py", "in", "out", "--validate-only")


def test_skyserver(as_it_is, example, tmp_path):
    def plain(colours, near):
        found = {a for a, b in near if a in colours and b in colours and abs(colours[a] - colours[b]) < 0.05}
        return list(map(str, sorted(found)))

    sky = runpy.run_path(ROOT / "examples/graph_skyserver.py")
    colours = {star: sky["colour_of"](star) for star in range(sky["OBJECTS"])}
    near = [(star, other) for star in colours for other in sky["neighbours_of"](star)]
    assert as_it_is("skyserver.py") == plain(colours, near) != []

    colours = {star: colours[star] for star in range(200)}
    near = [(a % 220, b % 220) for a, b in near[:900]]
    (tmp_path / "u.csv").write_text("id,colour\n" + "".join(f"{a},{b}\n" for a, b in colours.items()))
    (tmp_path / "n.csv").write_text("id,neighbour\n" + "".join(f"{a},{b}\n" for a, b in near))
    assert example("skyserver.py", "u.csv", "n.csv") == plain(colours, near) != []
