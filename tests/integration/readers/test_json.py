"""`read_json`, and JSON documents that are given to `read_jsonl`."""

import gzip
import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

import adryad as ad

ROWS = [{"a": n, "b": [n]} for n in range(40)]
AWKWARD = (
    r'[NaN, -Infinity, 1e400, -0.0, -12.5e+10, 18446744073709551616, "\ud800", "\ud83d\u0041\ud83d\ude00",'
    r' "],\"\\", {"k": 1, "k": [[], {}]}, null, false, "é"]'
)


@dataclass
class Price:
    amount: Decimal
    shop: str


@pytest.fixture
def saved(tmp_path):
    def save(data, name="in.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return save


def test_values_are_pythons_wherever_a_chunk_ends(saved):
    paths = [saved(" " * (65536 - shift) + AWKWARD, f"{shift}.json") for shift in range(len(AWKWARD) + 2)]
    assert repr(ad.read_json(paths).collect()) == repr(json.loads(AWKWARD) * len(paths))


def test_documents(saved):
    large = ["x" * 700_000, list(range(100_000)), 1]
    texts = ["[]", " [\r\n] ", '{"a": [1]}', "7", '"[1]"', "\ufeff[[1], [2]]\n", json.dumps(large, indent=1)]
    paths = [saved(text, f"{place}.json") for place, text in enumerate(texts)]
    assert ad.read_json(paths, split_size=5).collect() == [{"a": [1]}, 7, "[1]", [1], [2], *large]
    packed = saved(gzip.compress(json.dumps(ROWS).encode("utf-16")), "in.json.gz")
    assert ad.read_json(packed, encoding="utf-16", columns=["a"]).collect() == [{"a": n} for n in range(40)]


def test_an_array_is_streamed(saved):
    assert ad.read_json(saved("[" + "1," * 500_000 + "oops")).take(3) == [1, 1, 1]


def test_schema_folders_and_quarantine(saved, tmp_path):
    saved(b'[{"amount":\n 0.10000000000000000001},\n{"amount": "x"},\n{"amount": "\xff"}]', "shop=a/in.json")
    prices = ad.read_json(tmp_path / "*/in.json", schema=Price, on_error=ad.Quarantine(tmp_path / "bad"))
    assert prices.collect() == [Price(Decimal("0.10000000000000000001"), "a")]
    assert [each["source"]["line"] for each in ad.read_jsonl(tmp_path / "bad")] == [3, 4]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "line 1: not valid JSON where the file ends"),
        ("[1,\n2", "line 2: not valid JSON where the file ends"),
        ("[1,\n]", "line 2: not valid JSON at ']'"),
        ("[" + "1,\n" * 50_000 + "2 3]", "line 50001: not valid JSON at '3]'"),
        ("[1]\n[2]", "line 2: more follows.*read_jsonl"),
        (b'[1,\n"\xff"]', "line 2, is not utf-8"),
        ("[" * 1_000_000, "line 1: .*too deeply"),
    ],
    ids=range(7),
)
def test_faults_are_named(saved, data, words):
    with pytest.raises(ad.JobFailed, match=rf"in\.json, {words}"):
        ad.read_json(saved(data)).count()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\n\n[1, 2]\n", "in.json"),
        (json.dumps(ROWS) + "\n", "in.jsonl"),
        (json.dumps(ROWS, indent=2), "in.jsonl"),
        ('[{"a": 1},\n{"a": 2}\n]', "in.json"),
        (json.dumps(ROWS[0], indent=2), "in.json"),
    ],
    ids=range(5),
)
def test_a_document_is_not_taken_for_lines(saved, tmp_path, text, name):
    with pytest.raises(ad.JobFailed, match=r"use `ad\.read_json`"):
        ad.read_jsonl(saved(text, name), on_error=ad.Quarantine(tmp_path / "bad")).count()


def test_lines_may_still_be_arrays(saved, tmp_path):
    ad.from_iterable([ROWS]).write_jsonl(tmp_path / "out")
    paths = [tmp_path / "out", saved("[1]\n", "a.jsonl"), saved("[2]\n[3]"), saved("[4,\n[5]\n", "b.json")]
    lines = ad.read_jsonl(paths, on_error=ad.Quarantine(tmp_path / "bad"))
    assert lines.collect() == [ROWS, [1], [2], [3], [5]]
