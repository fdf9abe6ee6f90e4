"""Frames as sources, and arrays in text files."""

import ast
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import adryad as ad

COLUMNS = {"a": [1, 2], "name": ["x", None]}


@dataclass
class Holder:
    values: object


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_a_frame_gives_its_rows(make):
    assert ad.from_iterable(make(COLUMNS)).collect() == [{"a": 1, "name": "x"}, {"a": 2, "name": None}]


@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array])
def test_a_column_gives_its_values(make):
    assert ad.from_iterable(make(["x", None])).collect() == ["x", None]


def test_what_pandas_lacks_is_none():
    frame = pd.DataFrame(
        {
            "text": ["x", None],
            "objects": pd.Series(["x", np.nan], dtype=object),
            "category": pd.Categorical([1, None]),
            "whole": pd.array([2**60 + 1, None], dtype="Int64"),
            "time": [datetime(2026, 3, 1), None],
            "float": [0.5, np.nan],
            "numbers": pd.Series([np.int64(1), np.nan], dtype=object),
        }
    )
    for rows in (ad.from_pandas(frame), ad.range(1).map_batches(lambda _: frame)):
        full, gaps = (list(row.values()) for row in rows)
        assert repr(full[:4] + full[5:]) == repr(["x", "x", 1, 2**60 + 1, 0.5, 1])
        assert full[4] == datetime(2026, 3, 1)
        assert repr(gaps) == "[None, None, None, None, None, nan, nan]"


def test_arrays_are_written_whole(tmp_path):
    arrays = [np.arange(2000), np.arange(1200).reshape(2, -1) / 7, np.array(["...", "b"])]
    lists = [each.tolist() for each in arrays]
    ad.from_iterable([*arrays, ("key", arrays), np.float32([0.1])]).write_text(tmp_path / "text")
    assert list(map(ast.literal_eval, ad.read_text(tmp_path / "text"))) == [*lists, ("key", lists), [0.1]]
    ad.from_iterable([{"a": each} for each in arrays]).write_csv(tmp_path / "csv")
    assert [ast.literal_eval(row["a"]) for row in ad.read_csv(tmp_path / "csv")] == lists


@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array, np.ma.array])
def test_what_would_be_shortened_is_refused(tmp_path, make):
    with pytest.raises(ad.JobFailed, match="leaves out some of its values"):
        ad.from_iterable([{"a": Holder(make(list(range(2000))))}]).write_csv(tmp_path / "out")


def test_polars_keeps_its_nanoseconds():
    counts = [-1234567, None]
    table = pa.table(
        {
            "at": pa.array(counts, pa.timestamp("ns", "Europe/Oslo")),
            "clock": pa.array([1234567, 0], pa.time64("ns")),
            "spans": pa.array(
                [[{"span": x} for x in counts], None], pa.list_(pa.struct({"span": pa.duration("ns")}))
            ),
        }
    )
    frame = pl.from_arrow(table)
    assert ad.from_iterable(frame).collect() == ad.from_arrow(table).collect()
    assert ad.from_iterable(frame["at"]).first().nanosecond == 433
