"""k-means."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

import adryad as ad
from adryad.ml.batches import Array, Model, batches, matrix, shapes, total

SAMPLE_ROWS = 4096
SAMPLE_TRIES = 4
SAMPLE_ROUNDS = 20


class KMeans(Model):
    """Lloyd's rounds, from the best of several k-means++ starts on a sample, or from the centres in `init`.

    The rows are kept in scratch while it fits. Memory holds a batch and the centres.

    >>> model = ml.KMeans(2, random_state=0).fit(ad.from_iterable([[0, 0], [0, 2], [9, 9]]))
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 9.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | None = None,
    ) -> None:
        if n_clusters < 1 or max_iter < 1 or (isinstance(init, str) and init != "k-means++"):
            raise ad.UsageError(
                "`n_clusters` and `max_iter` must be at least 1, and `init` 'k-means++' or centres"
            )
        self.n_clusters, self.init, self.max_iter, self.tol = n_clusters, init, max_iter, tol
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """`X` is an array, or a dataset of rows or of 2-D arrays."""
        data = batches(X, labelled=False).persist()
        sizes, width = shapes(data)
        if sum(sizes) < self.n_clusters:
            raise ad.DataError(f"{sum(sizes)} rows cannot make {self.n_clusters} clusters; ask for fewer")
        chance = np.random.default_rng(self.random_state)
        sample = _sample(data, sizes, max(SAMPLE_ROWS, 16 * self.n_clusters), chance)
        settled = self.tol * sample.var(axis=0).mean()
        if isinstance(self.init, str):
            starts = (_spread_out(sample, self.n_clusters, chance) for _ in range(SAMPLE_TRIES))
            tried = [
                _lloyd(lambda measure: measure(sample), each, SAMPLE_ROUNDS, settled)[0] for each in starts
            ]
            start = min(tried, key=lambda centres: _inertia(centres, sample))
        elif len(start := matrix(self.init, width)) != self.n_clusters:
            raise ad.UsageError(f"`init` has {len(start)} centres, but `n_clusters` is {self.n_clusters}")
        self.cluster_centers_, self.n_iter_ = _lloyd(partial(total, data), start, self.max_iter, settled)
        self.inertia_ = float(total(data, partial(_inertia, self.cluster_centers_))[0])
        self.n_features_in_ = width
        return self

    def predict(self, X: Any) -> Any:
        """The number of each row's nearest centre: an array for an array, and a dataset for a dataset."""
        return self._apply(lambda rows: _nearest(self.cluster_centers_, rows), X)


def _nearest(centres: Array, rows: Array) -> Array:
    # Measuring from the middle keeps digits where all points lie far from zero.
    offsets = centres - (middle := centres.mean(axis=0))
    scores = rows @ offsets.T
    scores -= (offsets**2).sum(axis=1) / 2 + offsets @ middle
    return scores.argmax(axis=1)


def _inertia(centres: Array, rows: Array) -> tuple[float]:
    return (((rows - centres[_nearest(centres, rows)]) ** 2).sum(),)


def _sums(centres: Array, rows: Array) -> tuple[Array, Array]:
    members = np.zeros((len(centres), len(rows)))
    members[labels := _nearest(centres, rows), np.arange(len(rows))] = 1
    return members @ rows, np.bincount(labels, minlength=len(centres))


def _lloyd(over_all: Callable[..., Any], centres: Array, rounds: int, settled: float) -> tuple[Array, int]:
    """A centre that no row is nearest to stays where it is."""
    for done in range(1, rounds + 1):  # noqa: B007
        sums, counts = over_all(partial(_sums, centres))
        before, centres = centres, np.where(counts[:, None], sums / counts.clip(1)[:, None], centres)
        if ((centres - before) ** 2).sum() <= settled:
            break
    return centres, done


def _sample(data: ad.Dataset[tuple[Array, ...]], sizes: list[int], count: int, chance: Any) -> Array:
    """The same rows for a seed, however they are cut into batches."""
    wanted = np.sort(chance.choice(sum(sizes), min(count, sum(sizes)), replace=False))
    starts = np.cumsum([0, *sizes])

    def pick(numbered: tuple[int, tuple[Array, ...]]) -> Array:
        number, (rows,) = numbered
        return rows[wanted[slice(*np.searchsorted(wanted, starts[number : number + 2]))] - starts[number]]

    return np.vstack(data.enumerate().map(pick).collect())


def _spread_out(rows: Array, count: int, chance: Any) -> Array:
    """Greedy k-means++: each centre is the best of a few rows, drawn by their distance from those so far."""

    def distances(place: int) -> Array:
        return ((rows - rows[place]) ** 2).sum(axis=1)

    chosen = [chance.integers(len(rows))]
    nearest = distances(chosen[0])
    while len(chosen) < count:
        drawn = chance.choice(
            len(rows), 2 + int(math.log(count)), p=nearest / nearest.sum() if nearest.any() else None
        )
        best, nearest = min(
            ((each, np.minimum(nearest, distances(each))) for each in drawn), key=lambda x: x[1].sum()
        )
        chosen.append(best)
    return rows[chosen]
