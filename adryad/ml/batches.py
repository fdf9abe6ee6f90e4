"""Training data as NumPy batches, however it was given."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

import adryad as ad

BATCH_CELLS = 1 << 17  # These fit the processor's cache.
Array = Any


def matrix(rows: Any, width: int | None = None) -> Array:
    """From one row or many."""
    try:
        found = np.atleast_2d(np.asarray(rows, dtype=float))
    except (TypeError, ValueError) as error:
        raise ad.DataError(f"features must be rows of equally many numbers ({error})") from None
    if found.ndim != 2 or width not in (None, found.shape[1]):
        raise ad.DataError(f"features must be rows of {width or 'some'} numbers, not of shape {found.shape}")
    if not np.isfinite(found).all():
        raise ad.DataError("the features hold None, NaN or infinity; drop or fill such rows first")
    return found


def _cut(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    if len({len(each) for each in arrays}) > 1:
        raise ad.DataError(f"{len(arrays[0])} rows have {len(arrays[1])} targets; give one for each")
    size = max(64, BATCH_CELLS // max(1, arrays[0].shape[1]))
    return (tuple(each[start : start + size] for each in arrays) for start in range(0, len(arrays[0]), size))


def _batched(labelled: bool, records: list[Any]) -> Iterator[tuple[Array, ...]]:
    if labelled and not all(isinstance(each, (tuple, list)) and len(each) == 2 for each in records):
        raise ad.DataError("each record must be (features, target), of one row or of a batch")
    examples = records if labelled else zip(records)
    for is_batch, alike in groupby(examples, lambda example: getattr(example[0], "ndim", 1) == 2):
        for features, *target in alike if is_batch else [zip(*alike, strict=True)]:
            yield from _cut(matrix(features), *map(np.asarray, target))


def batches(features: Any, targets: Any = None, *, labelled: bool) -> ad.Dataset[tuple[Array, ...]]:
    """(features,) or (features, targets), from arrays or from a dataset of rows or of batches."""
    if isinstance(features, ad.Dataset):
        records: ad.Dataset[Any] = features.zip(targets) if labelled and targets is not None else features
        return records.map_batches(partial(_batched, labelled))
    if labelled and targets is None:
        raise ad.UsageError("`fit` takes features and targets, or a dataset of (features, target)")
    return ad.from_iterable(_cut(matrix(features), *[np.asarray(targets)] * labelled))


def total(data: ad.Dataset[tuple[Array, ...]], measure: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
    """The sum of each part of what `measure` gives for each batch."""
    return data.map(lambda batch: measure(*batch)).reduce(lambda a, b: tuple(map(np.add, a, b)))


def shapes(data: ad.Dataset[tuple[Array, ...]]) -> tuple[list[int], int]:
    """The rows in each batch, and the columns in all."""
    found = data.map(lambda batch: batch[0].shape).collect()
    if len(widths := sorted({width for _, width in found})) != 1:
        raise ad.DataError(
            f"rows must have one length, not {widths}" if found else "there are no rows to fit"
        )
    return [rows for rows, _ in found], widths[0]


class Model:
    n_features_in_: int

    def _apply(self, function: Callable[[Array], Array], features: Any) -> Any:
        """An array for an array; for a dataset, a result for each row or batch in it."""
        if not hasattr(self, "n_features_in_"):
            raise ad.UsageError(f"this {type(self).__name__} has not been fitted; call `fit` first")
        width = self.n_features_in_
        if not isinstance(features, ad.Dataset):
            return function(matrix(features, width))

        def results(records: list[Any]) -> Iterator[Any]:
            for is_batch, alike in groupby(records, lambda each: getattr(each, "ndim", 1) == 2):
                if is_batch:
                    yield from (function(matrix(each, width)) for each in alike)
                else:
                    yield from function(matrix(list(alike), width)).tolist()

        return features.map_batches(results)
