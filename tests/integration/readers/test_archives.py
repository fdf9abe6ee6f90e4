import bz2
import gzip
import lzma
import os
import time

import pytest
import zstandard

import adryad as ad

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


@pytest.mark.parametrize("suffix", PACKERS)
def test_every_member_is_read(tmp_path, suffix):
    pack, path = PACKERS[suffix], tmp_path / f"in.txt.{suffix}"
    lines = [str(number) for number in range(30_000)] + ["x" * 500_000]
    path.write_bytes(
        pack(b"a\nb") + pack(b"") + bytes(8) + pack("\n".join(["c", *lines]).encode()) + bytes(4)
    )
    assert list(ad.read_text(path, split_size=1000)) == ["a", "bc", *lines]


@pytest.mark.parametrize("suffix", PACKERS)
def test_damage_is_an_error(tmp_path, suffix):
    whole, path = PACKERS[suffix](b"1\n2\n" * 100), tmp_path / f"in.{suffix}"
    for data in (b"", whole[:-1], whole[:10], whole + whole[:1], whole + b"?" + whole[1:], b"plain text\n"):
        path.write_bytes(data)
        with pytest.raises(ad.JobFailed, match=rf"in\.{suffix} is cut off"):
            ad.read_text(path).count()
    path.write_bytes(whole[:-1])
    for read in (ad.read_csv, ad.read_jsonl):
        with pytest.raises(ad.JobFailed, match="cut off"):
            read(path).count()


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zstd"])
@pytest.mark.parametrize("records", [[], [{"a": "1"}, {"b": "é"}]])
def test_round_trips(tmp_path, compression, records):
    ad.from_iterable(records).write_jsonl(tmp_path / "json", compression=compression)
    assert list(ad.read_jsonl(tmp_path / "json")) == records
    ad.from_iterable(records).write_csv(tmp_path / "csv", compression=compression)
    assert list(ad.read_csv(tmp_path / "csv")) == [{"a": "", "b": ""} | each for each in records]


def test_one_archive_keeps_every_worker_busy(tmp_path):
    lines = [f"{number} {number**5}" for number in range(100_000)]
    (tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    met, seen = tmp_path / "met", set()
    met.mkdir()

    def costly(line):
        if not seen:  # No worker goes on until both have records.
            (met / str(os.getpid())).touch()
            deadline = time.monotonic() + 20
            while len(os.listdir(met)) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            seen.add(True)
        return line

    assert list(ad.read_text(tmp_path / "in.gz").map(costly)) == lines
    assert len(os.listdir(met)) == 2
