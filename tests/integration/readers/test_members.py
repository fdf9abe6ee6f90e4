"""The members of archives, files that are not text, and lines without end."""

# ruff: noqa: F811

import gzip
import io
import random
import tarfile
import zipfile

import pytest
import zstandard
from s3_server import bucket, s3_server  # noqa: F401

import adryad as ad
from adryad import col


def tarred(members, mode="w"):
    """A member that is given as text is a link to that name."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, body in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(body, str):
                info.type, info.linkname, body = tarfile.SYMTYPE, body, b""
            elif name.endswith("/"):
                info.type = tarfile.DIRTYPE
            info.size = len(body)
            tar.addfile(info, io.BytesIO(body))
    return data.getvalue()


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return data.getvalue()


PACKERS = {
    "zip": zipped,
    "tar": tarred,
    "TGZ": lambda members: tarred(members, "w:gz"),
    "tar.zst": lambda members: zstandard.compress(tarred(members)),
}


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize("suffix", PACKERS)
def test_members_are_read_as_a_folders_files(saved, suffix):
    long = "x" * 600_000
    members = {
        "./d/": b"",
        "./d/b.csv": b"a,b\n1,2",
        "__MACOSX/._b.csv": b"\0\5\xff",
        "empty.csv": b"",
        "a.csv.gz": gzip.compress(b"\xef\xbb\xbfb;a\r\n4;3\r\n"),
        "large.csv": f"a,b\n5,{long}\n6,{long}\n".encode(),
        "inner.zip": zipped({"c.csv": "a,b\n7,8\n"}),
    }
    path = saved(f"in.{suffix}", PACKERS[suffix](members))
    rows = [{"a": a, "b": b} for a, b in zip("13567", ["2", "4", long, long, "8"], strict=True)]
    assert ad.read_csv(path, split_size=100).collect() == rows
    lines = ad.read_text(path, with_path=True, split_size=100).take(3)
    assert lines == [(f"{path}/d/b.csv", "a,b"), (f"{path}/d/b.csv", "1,2"), (f"{path}/a.csv.gz", "b;a")]
    assert ad.read_files(path, unpack=True).collect()[-1] == (f"{path}/inner.zip/c.csv", b"a,b\n7,8\n")


def test_an_archive_as_it_is(saved):
    path = saved("in.zip", data := zipped({"a": "1"}))
    assert ad.read_files(path).collect() == [(str(path), data)]


def test_json_links_and_joined_archives(saved):
    path = saved("in.tar", tarred({"k=1/l": "a", "k=1/a": b'{"n": 1}'}) + tarred({"k=2/a": b'{"n": 2}'}))
    rows = [{"k": k, "n": int(k)} for k in "112"]
    assert ad.read_json(path).collect() == ad.read_jsonl(path).collect() == rows


def test_archives_in_a_bucket(bucket):
    for suffix, pack in PACKERS.items():
        bucket.put(f"in/a.{suffix}", pack({"a.csv": b"a\n1\n", "b.csv": b"a\n2\n"}))
    assert ad.read_csv(f"{bucket.url}/in").collect() == [{"a": "1"}, {"a": "2"}] * len(PACKERS)


def test_members_are_scanned_as_columns(saved):
    path = saved("in.tar.gz", tarred({"a": b"n\n1\n", "b": b"n\n2\n"}, "w:gz"))
    with ad.local(workers=1, columnar=True):
        assert ad.read_csv(path, schema={"n": int}).sum(col("n")) == 3
        assert ad.read_csv(path).map(col("n")).collect() == ["1", "2"]
        assert ad.read_text(path).filter(col() != "n").collect() == ["1", "2"]


def test_a_fault_names_its_member(saved):
    path = saved("in.tgz", tarred({"a.csv": b"n\n1\n" + b"1\n" * 600_000, "b.csv": b"n\n1\n0\n"}, "w:gz"))
    with pytest.raises(ad.JobFailed, match=r"in\.tgz/b\.csv, line 3"), ad.local(workers=1):
        ad.read_csv(path).map(lambda row: 1 / int(row["n"])).sum()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_damage_is_an_error(saved):
    members = {"a": b"1\n" * 100, "b": b"2\n" * 100}
    tar, packed, zip_ = tarred(members), tarred(members, "w:gz"), zipped(members)
    for name, data in [
        *[("in.tar", tar[:size]) for size in (0, 600, 1024, 1100)],
        ("in.tar", flipped(tar, 1030)),
        ("in.tar.gz", flipped(packed, len(packed) - 6)),
        ("in.zip", zip_[:-30]),
        ("in.zip", flipped(zip_, 33)),
    ]:
        with pytest.raises(ad.JobFailed, match=f"{name} is cut off, damaged"):
            ad.read_text(saved(name, data)).count()
    with pytest.raises(ad.JobFailed, match="it is a link to absent"):
        ad.read_text(saved("in.tar", tarred({"a": "absent"}))).count()
    with pytest.raises(ad.JobFailed, match=r"only members such as _a"):
        ad.read_text(saved("in.zip", zipped({"_a": "1"}))).count()


def test_zstd_output_is_checked(saved, tmp_path):
    lines = [random.Random(n).randbytes(20).hex() for n in range(500)]
    ad.from_iterable(lines, 1).write_text(tmp_path / "out", compression="zstd")
    data = next((tmp_path / "out").glob("*.zst")).read_bytes()
    assert zstandard.get_frame_parameters(data).has_checksum
    with pytest.raises(ad.JobFailed, match="damaged"):
        ad.read_text(saved("in.zst", flipped(data, 2000))).count()


@pytest.mark.parametrize(
    ("read", "name", "data", "words"),
    [
        (ad.read_csv, "in.xlsx", zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "workbook"),
        (ad.read_csv, "in.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\n", "workbook"),
        (ad.read_json, "in.json", gzip.compress(b"[]"), "gzip"),
        (ad.read_text, "in.gz", tarred({"a": b"1\n"}, "w:gz"), "tar archive"),
        (ad.read_jsonl, "in", b"PAR1\x15\x00\n", "read_parquet"),
        (ad.read_text, "in", b"\x89PNG\r\n\x1a\n", "image"),
    ],
    ids=range(6),
)
def test_a_binary_file_is_called_what_it_is(saved, read, name, data, words):
    with pytest.raises(ad.JobFailed, match=f"{name}: it is .*{words}"):
        read(saved(name, data), encoding="latin-1").count()


def test_text_is_not_taken_for_a_binary_file(saved):
    lines = ["PK,é", "PAR1,é", "BZh9,é", "GIF89a é", "%PDF-1.4 é", "é" + "x" * 255 + "ustar"]
    paths = [saved(str(place), f"{line}\n".encode()) for place, line in enumerate(lines)]
    assert ad.read_text(paths).collect() == lines
    assert ad.read_text(saved("in.png", b"\x89PNG\r\n"), errors="ignore").collect() == ["PNG"]


@pytest.mark.parametrize("read", [ad.read_text, ad.read_csv, ad.read_json])
def test_an_endless_record_is_refused(saved, read):
    path = saved("in.zst", zstandard.compress(b'["') + zstandard.compress(b"a" * (16 << 20)) * 1024)
    with pytest.raises(ad.JobFailed, match=r"in\.zst.*limit of 512 MiB"):
        read(path).count()


def test_an_endless_row_of_short_lines_is_refused(saved):
    cells = zstandard.compress(b'"\n",,,,,,,,,,,,,,,,,,,,' * 1_000_000)
    with pytest.raises(ad.JobFailed, match=r"in\.zst.*limit of 512 MiB"):
        ad.read_csv(saved("in.zst", zstandard.compress(b"a,b\n" + b"1,2\n" * 300) + cells * 100)).count()


def test_an_endless_line_is_refused_in_a_file_that_is_split(saved):
    with (path := saved("in.jsonl", b"1\n")).open("ab") as file:
        file.truncate(2 << 30)
    with pytest.raises(ad.JobFailed, match=r"in\.jsonl.*limit of 512 MiB"):
        ad.read_jsonl(path).count()
