"""Training data for the estimators: arrays or datasets, checked and cut into NumPy batches."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np

import adryad as ad

BATCH_CELLS = 1 << 17  # These fit the processor's cache.
MOST_ROWS = 8192  # Narrow rows may still have wide results, such as a chance for each class.
Array = Any


def at_least_one(number: Any, name: str) -> int:
    if not (isinstance(number, Integral) and int(number) >= 1):
        raise ad.UsageError(f"`{name}` must be a whole number of at least 1, not {number!r:.60}")
    return int(number)


def matrix(rows: Any, width: int | None = None, name: str = "features") -> Array:
    """Rows of finite floats, or an error that says how to get them."""
    try:
        found = np.asarray(rows, dtype=float)
    except (TypeError, ValueError) as error:
        raise ad.DataError(
            f"{name} must be rows of equally many numbers ({error}); "
            "map dicts to lists, encode text, and make sparse matrices dense"
        ) from None
    if found.shape == (0,):
        return found.reshape(0, width or 1)
    if found.ndim != 2 or not found.shape[1] or width not in (None, found.shape[1]):
        raise ad.DataError(
            f"{name} must be rows of {width or 'one or more'} numbers, as in [[x, ...], ...], "
            f"not of shape {found.shape}"
        )
    if not np.isfinite(found).all():
        raise ad.DataError(f"the {name} hold None, NaN or infinity; drop or fill such rows first")
    return found


def cut(rows: Array, *targets: Array, width: int = 1) -> Iterator[tuple[Array, ...]]:
    """Cut rows into batches that are small even when each row has `width` results."""
    size = min(MOST_ROWS, max(64, BATCH_CELLS // max(width, rows.shape[1])))
    for start in range(0, len(rows), size):
        yield tuple(each[start : start + size] for each in (rows, *targets))


def _checked(features: Any, *targets: Any) -> Iterator[tuple[Array, ...]]:
    rows = matrix(features)
    try:
        arrays = [np.asarray(each) for each in targets]
    except ValueError as error:
        raise ad.DataError(f"targets must have one length ({error})") from None
    for each in arrays:
        if each.shape[:1] != (len(rows),):
            raise ad.DataError(f"{len(rows)} rows have targets of shape {each.shape}; give one for each")
    return cut(rows, *arrays)


def _is_batch(features: Any) -> bool:
    return getattr(features, "ndim", 1) == 2


def _batched(labelled: bool, records: list[Any]) -> Iterator[tuple[Array, ...]]:
    if labelled and not all(isinstance(each, (tuple, list)) and len(each) == 2 for each in records):
        raise ad.DataError("each record must be (features, target), of one row or of a batch")
    examples = records if labelled else zip(records)
    for is_batch, alike in groupby(examples, lambda example: _is_batch(example[0])):
        for example in alike if is_batch else [zip(*alike, strict=True)]:
            yield from _checked(*example)


def batches(features: Any, targets: Any = None, *, labelled: bool) -> ad.Dataset[tuple[Array, ...]]:
    """Batches of (features,) or (features, targets), from arrays or a dataset of rows or of batches."""
    if isinstance(features, ad.Dataset) and isinstance(targets, ad.Dataset):
        features, targets = features.persist(), targets.persist()
        counts = ad.run(features.later.count(), targets.later.count())
        if counts[0] != counts[1]:  # `zip` would drop the rest.
            raise ad.DataError(f"{counts[0]} records have {counts[1]} targets; give one for each")
        features, targets = features.zip(targets), None
    if isinstance(features, ad.Dataset) and targets is None:
        return features.map_batches(partial(_batched, labelled))
    if not labelled:
        return ad.from_iterable(_checked(features))
    if targets is None or isinstance(features, ad.Dataset) or isinstance(targets, ad.Dataset):
        raise ad.UsageError("`fit` takes two arrays, two datasets, or one dataset of (features, target)")
    return ad.from_iterable(_checked(features, targets))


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
    """The base class of the estimators."""

    n_features_in_: int

    def _apply(self, function: Callable[[Array], Array], features: Any) -> Any:
        """An array for an array; for a dataset, a result for each row or batch in it."""
        if not hasattr(self, "n_features_in_"):
            raise ad.UsageError(f"this {type(self).__name__} has not been fitted; call `fit` first")
        width = self.n_features_in_
        if not isinstance(features, ad.Dataset):
            return function(matrix(features, width))

        def results(records: list[Any]) -> Iterator[Any]:
            for is_batch, alike in groupby(records, _is_batch):
                if is_batch:
                    yield from (function(matrix(each, width)) for each in alike)
                else:
                    yield from function(matrix(list(alike), width)).tolist()

        return features.map_batches(results)
