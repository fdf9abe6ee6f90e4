"""k-means clustering."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

import adryad as ad
from adryad.ml.batches import Array, Model, at_least_one, batches, cut, matrix, shapes, total

SAMPLE_ROWS = 4096
SAMPLE_TRIES = 4
SAMPLE_ROUNDS = 20


class KMeans(Model):
    """k-means by Lloyd's rounds, from `init` or from the best of several k-means++ starts on a sample.

    The rows are kept in scratch while it fits. A worker holds a batch and the centres, and the script also
    a sample of 4,096 rows, or 16 for each centre if that is more.

    >>> from adryad import ml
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
        if isinstance(init, str) and init != "k-means++":
            raise ad.UsageError(f"`init` must be 'k-means++' or an array of centres, not {init!r}")
        self.n_clusters = at_least_one(n_clusters, "n_clusters")
        self.max_iter = at_least_one(max_iter, "max_iter")
        self.init, self.tol, self.random_state = init, tol, random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """From an array, which the script holds, or a dataset of rows or of 2-D arrays, read by the batch.

        >>> from adryad import ml
        >>> ml.KMeans(1).fit([[0], [4]]).inertia_
        8.0
        """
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
                _lloyd(lambda measure: measure(sample), sample, each, SAMPLE_ROUNDS, settled)[0]
                for each in starts
            ]
            start = min(tried, key=lambda centres: _inertia(centres, sample))
        elif len(start := matrix(self.init, width, "centres in `init`")) != self.n_clusters:
            raise ad.UsageError(f"`init` has {len(start)} centres, but `n_clusters` is {self.n_clusters}")
        self.cluster_centers_, self.n_iter_ = _lloyd(
            partial(total, data), sample, start, self.max_iter, settled
        )
        self.inertia_ = float(total(data, partial(_inertia, self.cluster_centers_))[0])
        self.n_features_in_ = width
        return self

    def predict(self, X: Any) -> Any:
        """The number of each row's nearest centre: an array for an array, or a dataset, a batch at a time.

        >>> from adryad import ml
        >>> model = ml.KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]])
        >>> model.predict(ad.from_iterable([[8], [2]])).collect()
        [1, 0]
        """
        return self._apply(lambda rows: _nearest(self.cluster_centers_, rows), X)


def _nearest(centres: Array, rows: Array) -> Array:
    # Measuring from the middle keeps digits where all points lie far from zero.
    offsets = centres - (middle := centres.mean(axis=0))
    handicaps = (offsets**2).sum(axis=1) / 2 + offsets @ middle
    labels = [np.empty(0, dtype=int)]
    for (piece,) in cut(rows, width=len(centres)):
        scores = piece @ offsets.T
        scores -= handicaps
        labels.append(scores.argmax(axis=1))
    return np.concatenate(labels)


def _inertia(centres: Array, rows: Array) -> tuple[float]:
    return (((rows - centres[_nearest(centres, rows)]) ** 2).sum(),)


def _sums(centres: Array, rows: Array) -> tuple[Array, Array]:
    sums, labels = np.zeros_like(centres), _nearest(centres, rows)
    for piece, owners in cut(rows, labels, width=len(centres)):
        members = np.zeros((len(centres), len(piece)))
        members[owners, np.arange(len(piece))] = 1
        sums += members @ piece
    return sums, np.bincount(labels, minlength=len(centres))


def _lloyd(
    over_all: Callable[..., Any], sample: Array, centres: Array, rounds: int, settled: float
) -> tuple[Array, int]:
    for done in range(1, rounds + 1):  # noqa: B007
        sums, counts = over_all(partial(_sums, centres))
        if not counts.all():
            sums, counts = _refilled(centres, sums.copy(), counts.copy(), sample)
        before, centres = centres, np.where(counts[:, None], sums / counts.clip(1)[:, None], centres)
        if ((centres - before) ** 2).sum() <= settled:
            break
    return centres, done


def _refilled(centres: Array, sums: Array, counts: Array, sample: Array) -> tuple[Array, Array]:
    """Each empty cluster takes one of the sampled rows that lie farthest from their centres."""
    labels = _nearest(centres, sample)
    distances = ((sample - centres[labels]) ** 2).sum(axis=1)
    for empty, far in zip(np.flatnonzero(counts == 0), np.argsort(-distances), strict=False):
        if distances[far] > 0 and counts[labels[far]] > 1:
            sums[labels[far]] -= sample[far]
            counts[labels[far]] -= 1
            sums[empty], counts[empty] = sample[far], 1
    return sums, counts


def _sample(data: ad.Dataset[tuple[Array, ...]], sizes: list[int], count: int, chance: Any) -> Array:
    """A random sample of rows, which is the same for a seed however they are cut into batches."""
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
