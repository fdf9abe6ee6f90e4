import random
import runpy
import subprocess
import sys
from collections import Counter

import pytest
from support import ROOT


def output_of(example, *arguments):
    command = [sys.executable, "-m", "adryad", "local", "--workers", "2", ROOT / "examples" / example]
    return subprocess.check_output([*command, *arguments], text=True).splitlines()


@pytest.fixture
def logs(tmp_path):
    rng = random.Random(1)
    paths = [tmp_path / f"{number}.log" for number in range(5)]
    for path, lines in zip(paths, [3000, 0, 1, 5000, 200], strict=True):
        path.write_text("".join(f"u{rng.randrange(50)}\tq {rng.randrange(300)}\n" for _ in range(lines)))
    return paths


def test_word_count(logs):
    counts = Counter(word for path in logs for word in path.read_text().split())
    assert output_of("graph_wordcount.py", *logs) == [f"{n} {word}" for word, n in sorted(counts.items())]


@pytest.mark.parametrize("shape", ["naive", "efficient"])
def test_histogram(logs, shape):
    counts = Counter(line.split("\t")[1] for path in logs for line in path.read_text().splitlines())
    expected = [f"{n} {query}" for query, n in sorted(counts.items())]
    assert output_of("graph_histogram.py", shape, *logs) == expected


def test_skyserver():
    sky = runpy.run_path(ROOT / "examples/graph_skyserver.py")
    colours = [sky["colour_of"](star) for star in range(sky["OBJECTS"])]
    expected = [
        str(star)
        for star, colour in enumerate(colours)
        if any(abs(colour - colours[other]) < sky["SIMILAR"] for other in sky["neighbours_of"](star))
    ]
    assert expected
    assert output_of("graph_skyserver.py") == expected


def test_the_manual_shows_the_example_transport_as_it_is():
    assert (ROOT / "examples/gzip_transport/adryad_gzip.py").read_text() in (
        ROOT / "docs/graphs.md"
    ).read_text()
