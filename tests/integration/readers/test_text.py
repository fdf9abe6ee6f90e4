"""`read_text` and `write_text`, against what `open` gives."""

import os
from collections import Counter

import pytest
from support import LOCAL, hang, run_script, started, wait_for_workers, write_script

import adryad as ad


def lines_of(path, encoding="utf-8-sig", **options):
    with open(path, encoding=encoding, **options) as file:
        return [line.removesuffix("\n") for line in file]


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    "text",
    [
        "one\ntwo\n\n\nthree\n",
        "one\r\n\r\ntwo\r\n",
        "one\r\rtwo\r",
        "a\r\r\n\n\rb",
        "\ufeffone\n\ufefftwo\n",
        "a\u2028b\x0cc\x85\x0b\x1c\0\n",
        "é€😀\n😀 ",
        "\n",
        "\ufeff",
        "",
    ],
    ids=ascii,
)
def test_every_split_size_gives_the_lines_that_open_gives(tmp_path, text):
    (path := tmp_path / "text").write_bytes(data := text.encode())
    readings = [ad.read_text(path, split_size=size).later.collect() for size in range(1, len(data) + 2)]
    assert list(ad.run(*readings)) == [lines_of(path)] * len(readings)


@pytest.mark.parametrize("length", [4095, 4096, 65535, 65536, 200_000])
def test_long_lines_whose_ends_straddle_buffers(tmp_path, length):
    lines = ["x" * length, "é" * length, "z"]
    (path := tmp_path / "text").write_bytes("\r\n".join(lines).encode())
    for size in (None, 30_000, length + 1, 10**9):
        assert ad.read_text(path, split_size=size).collect() == lines


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "cp1252", "gb18030"])
def test_encodings(tmp_path, encoding):
    lines = ["café", "", "€" if encoding == "cp1252" else "\u0a0a\u0d0a上"]
    (path := tmp_path / "text").write_bytes("\r\n".join(lines).encode(encoding))
    assert ad.read_text(path, encoding=encoding, split_size=3).collect() == lines


@pytest.mark.parametrize("split_size", [None, 50_000, 10**9])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_bad_bytes_name_the_file_the_first_bad_line_and_the_remedy(tmp_path, split_size, end):
    lines = [b"some good text"] * 9000
    lines[6000] = lines[8500] = b"caf\xe9 noir"
    (path := tmp_path / "menu.txt").write_bytes(end.join(lines))
    with pytest.raises(ad.JobFailed, match=r"menu\.txt, line 6001,.*encoding=") as caught:
        ad.read_text(path, split_size=split_size).count()
    assert isinstance(caught.value.__cause__, ad.DataError)


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape"])
def test_reading_past_bad_bytes_counts_as_counter_does(tmp_path, errors):
    (path := tmp_path / "text").write_bytes(b"caf\xe9 a\n\xe2\x82\n\xff\xfe a\r\xf0\x9f\r\nend \xc3")
    expected = Counter(path.read_text("utf-8", errors).split())
    for size in (1, 5, None):
        counts = ad.read_text(path, errors=errors, split_size=size).flat_map(str.split).count_by()
        assert dict(counts.collect()) == expected


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("in", "in/a.txt in/b.log in/sub/c.txt in/x[1].txt"),
        ("in/*", "in/a.txt in/b.log in/sub/c.txt in/x[1].txt"),
        ("in/**", "in/a.txt in/b.log in/sub/c.txt in/x[1].txt"),
        ("in/?.txt", "in/a.txt"),
        ("in/**/[a-c].txt", "in/a.txt in/sub/c.txt"),
        ("in/x[1].txt", "in/x[1].txt"),
        ("in/_SUCCESS", "in/_SUCCESS"),
        ("in/.h*", "in/.hidden"),
        (["in/b.log", "in/a.txt"], "in/b.log in/a.txt"),
    ],
)
def test_paths(tmp_path, monkeypatch, path, found):
    make(tmp_path, "in/b.log", "in/a.txt", "in/x[1].txt", "in/sub/c.txt")
    make(tmp_path, "in/_SUCCESS", "in/.hidden", "in/_temporary/part")
    monkeypatch.chdir(tmp_path)
    lines = ad.read_text(path)
    monkeypatch.chdir("/")
    assert lines.collect() == found.split()


@pytest.mark.parametrize("path", ["absent.txt", "*.csv", "empty"])
def test_no_match_is_an_error(tmp_path, path):
    make(tmp_path, "empty/_SUCCESS")
    with pytest.raises(ad.InputNotFound) as caught:
        ad.read_text(tmp_path / path).count()
    assert path in str(caught.value)


def test_small_files_are_packed_in_order(tmp_path, jobs):
    make(tmp_path, *(names := [f"{n:04}" for n in range(1000)]))
    (tmp_path / "0500-empty").touch()
    found = ad.read_text(tmp_path, with_path=True).collect()
    assert found == [(str(tmp_path / name), name) for name in names]
    assert 2 <= jobs()[0]["vertices"] <= 32


def test_parts_sort_by_name_into_record_order(tmp_path):
    ad.range(100, partitions=12).filter(lambda n: n > 20).write_text(out := tmp_path / "new" / "out")
    parts = sorted(path for path in out.iterdir() if path.name[0] not in "._")
    assert "".join(path.read_text() for path in parts) == "".join(f"{n}\n" for n in range(21, 100))
    assert os.listdir(out.parent) == ["out"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("lines", [[], [""], ["é", "", "a\u2028b", " "]])
def test_what_is_written_reads_back(tmp_path, encoding, lines):
    ad.from_iterable(lines, partitions=3).write_text(tmp_path / "out", encoding=encoding)
    assert ad.read_text(tmp_path / "out", encoding=encoding).collect() == lines


def test_a_retry_leaves_no_trace_in_the_output(tmp_path):
    def flaky(n):
        return os._exit(1) if n == 19_999 and ad.context().attempt == 1 else n

    ad.range(20_000, partitions=1).map(flaky).write_text(tmp_path / "out")
    assert ad.read_text(tmp_path / "out").map(int).collect() == list(range(20_000))


def test_a_failed_job_writes_nothing(tmp_path):
    with pytest.raises(ad.JobFailed):
        ad.range(10).map(lambda n: 1 / (9 - n)).write_text(tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_overwriting_must_be_asked_for_and_waits_for_success(tmp_path):
    ad.range(8, partitions=8).write_text(out := tmp_path / "out")
    with pytest.raises(ad.OutputExists, match="overwrite=True"):
        ad.range(1).write_text(out)
    with pytest.raises(ad.JobFailed):
        ad.range(3).map(lambda n: 1 / (2 - n)).write_text(out, overwrite=True)
    ad.read_text(out).filter(lambda text: text > "5").repartition(1).write_text(out, overwrite=True)
    assert ad.read_text(out).collect() == ["6", "7"]
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("target", ["mine", "mine/notes.txt"])
def test_what_adryad_did_not_write_is_never_replaced(tmp_path, target):
    make(tmp_path, "mine/notes.txt")
    with pytest.raises(ad.OutputExists):
        ad.range(1).map(lambda _: hang(tmp_path)).write_text(tmp_path / target, overwrite=True)
    assert (tmp_path / "mine/notes.txt").read_text() == "mine/notes.txt"


def test_a_kill_in_mid_write_keeps_the_old_output_and_the_next_write_clears_up(tmp_path):
    ad.range(2).write_text(out := tmp_path / "data" / "out")
    script = """
        import support
        ad.range(99).map(lambda n: support.hang(".") if n == 98 else n).write_text("data/out", overwrite=True)
    """
    with started(tmp_path, *LOCAL, write_script(tmp_path, script)):
        wait_for_workers(tmp_path)
    assert ad.read_text(out.parent).collect() == ["0", "1"]
    run_script(tmp_path, "ad.range(1).write_text('data/out', overwrite=True)")
    assert ad.read_text(out).collect() == ["0"]
    assert os.listdir(out.parent) == ["out"]
