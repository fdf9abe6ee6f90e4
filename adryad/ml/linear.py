"""Linear and logistic regression."""

import warnings
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

import adryad as ad
from adryad.ml.batches import Array, Model, at_least_one, batches, matrix, shapes, total

NOISE = 1e-13  # In a vector of length 1.


class LinearRegression(Model):
    """Least squares in one pass, by QR. Memory holds a batch, and a square of the number of features.

    >>> from adryad import ml
    >>> model = ml.LinearRegression().fit(ad.range(9).map(lambda x: ([x], 2 * x + 1)))
    >>> model.predict([[10]]).round().tolist()
    [21.0]
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any = None) -> Self:
        """From arrays, which the script holds, or a dataset of (features, target), each a row or a batch.

        >>> from adryad import ml
        >>> ml.LinearRegression().fit([[0], [1], [2]], [1, 4, 7]).coef_.round(6).tolist()
        [3.0]
        """
        first = int(self.fit_intercept)
        try:
            triangle, width, has_one_target = (
                batches(X, y, labelled=True).map(partial(_factor, first)).reduce(_both)
            )
        except ad.EmptyDataset:
            raise ad.DataError("there are no rows to fit") from None
        # Below the row of the column of ones lies the same problem with its means taken off.
        features, targets = triangle[:, first : first + width], triangle[:, first + width :]
        weights = _least_squares(features[first:], targets[first:], np.linalg.norm(features, axis=0))
        offsets = (
            (targets[0] - features[0] @ weights) / triangle[0, 0] if first else np.zeros(weights.shape[1])
        )
        self.coef_, self.intercept_ = (weights[:, 0], offsets[0]) if has_one_target else (weights.T, offsets)
        self.n_features_in_ = width
        return self

    def predict(self, X: Any) -> Any:
        """Each row's target: an array for an array, or a dataset, a batch at a time.

        >>> from adryad import ml
        >>> model = ml.LinearRegression().fit([[0], [1]], [1, 4])
        >>> model.predict(ad.from_iterable([[2], [3]])).map(round).collect()
        [7, 10]
        """
        return self._apply(lambda rows: rows @ self.coef_.T + self.intercept_, X)


def _least_squares(features: Array, targets: Array, sizes: Array) -> Array:
    """The smallest weights that fit best. Each column's size sets its noise, so units do not matter."""
    sizes = np.where(sizes > 0, sizes, 1)[:, None]
    left, strengths, right = np.linalg.svd(features / sizes.T)
    rank = (strengths > 16 * len(sizes) * np.finfo(float).eps).sum()
    weights = right[:rank].T / strengths[:rank] @ left[:, :rank].T @ targets / sizes
    # Moving the weights in these directions changes no prediction.
    idle = np.linalg.qr(np.where(abs(right[rank:].T) > NOISE, right[rank:].T, 0) / sizes)[0]
    return weights - idle @ (idle.T @ weights)


def _factor(ones: int, batch: tuple[Array, ...]) -> tuple[Array, int, bool]:
    rows, targets = batch
    joined = np.hstack(
        [np.ones((len(rows), ones)), rows, matrix(targets.reshape(len(rows), -1), name="targets")]
    )
    return np.linalg.qr(joined, "r"), rows.shape[1], targets.ndim == 1


def _both(earlier: tuple[Array, int, bool], later: tuple[Array, int, bool]) -> tuple[Array, int, bool]:
    if earlier[1:] != later[1:]:
        raise ad.DataError(f"rows must have one length, not {earlier[1]} and {later[1]}; so must targets")
    return np.linalg.qr(np.vstack([earlier[0], later[0]]), "r"), earlier[1], earlier[2]


class LogisticRegression(Model):
    """Logistic regression, binary or multinomial, with scikit-learn's L2 penalty `1 / C`, by L-BFGS passes.

    The rows are kept in scratch while it fits. A worker holds a batch and the weights, and the script the
    last 30 steps of the weights.

    >>> from adryad import ml
    >>> model = ml.LogisticRegression().fit(ad.range(10).map(lambda x: ([x], "high" if x > 4 else "low")))
    >>> model.predict([[1], [8]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self, *, C: float = 1.0, fit_intercept: bool = True, max_iter: int = 1000, tol: float = 1e-6
    ) -> None:
        if not C > 0:
            raise ad.UsageError(f"`C` must be above 0, not {C!r}")
        self.C, self.fit_intercept, self.tol = C, fit_intercept, tol
        self.max_iter = at_least_one(max_iter, "max_iter")

    def fit(self, X: Any, y: Any = None) -> Self:
        """From arrays, which the script holds, or a dataset of (features, class), each a row or a batch.

        >>> from adryad import ml
        >>> ml.LogisticRegression().fit([[0], [1]], ["no", "yes"]).classes_.tolist()
        ['no', 'yes']
        """
        from scipy.optimize import minimize

        data = batches(X, y, labelled=True).persist()
        sizes, width = shapes(data)
        count, classes = sum(sizes), data.map(_classes).reduce(_all_classes)
        if len(classes) < 2:
            raise ad.DataError(f"targets must be two or more classes, not only {classes.tolist()}")
        # The search is over features of one spread, where it needs far fewer passes. The loss is the same.
        mean = total(data, lambda rows, _: (rows.sum(axis=0),))[0] / count * self.fit_intercept
        spread = np.sqrt(
            (total(data, lambda rows, _: (((rows - mean) ** 2).sum(axis=0),))[0] + 4 / self.C) / count
        )
        spread[spread == 0] = 1

        def model(flat: Array) -> tuple[Array, Array]:
            scaled = flat.reshape(-1, width + 1)
            return (weights := scaled[:, :-1] / spread), scaled[:, -1] - weights @ mean

        def objective(flat: Array) -> tuple[float, Array]:
            weights, offsets = model(flat)
            loss, by_weight, by_offset = total(data, partial(_loss, classes, weights, offsets))
            by_weight = (by_weight - np.outer(by_offset, mean) + weights / self.C) / spread
            slope = np.column_stack([by_weight, by_offset * self.fit_intercept])
            return (loss + (weights**2).sum() / (2 * self.C)) / count, slope.ravel() / count

        start = np.zeros((1 if len(classes) == 2 else len(classes)) * (width + 1))
        options = {"maxiter": self.max_iter, "gtol": self.tol, "ftol": 1e-14, "maxcor": 30}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        if found.nit >= self.max_iter:
            warnings.warn(f"the fit had not settled after {found.nit} steps; raise `max_iter`", stacklevel=2)
        self.coef_, self.intercept_ = model(found.x)
        self.classes_, self.n_iter_, self.n_features_in_ = classes, found.nit, width
        return self

    def predict_proba(self, X: Any) -> Any:
        """Each row's chance of each of `classes_`: an array for an array, or a dataset, a batch at a time.

        >>> from adryad import ml
        >>> ml.LogisticRegression().fit([[0], [2]], ["no", "yes"]).predict_proba([[1]]).round(3).tolist()
        [[0.5, 0.5]]
        """
        return self._apply(lambda rows: np.exp(_log_chances(self.coef_, self.intercept_, rows)), X)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest class: an array for an array, or a dataset, a batch at a time.

        >>> from adryad import ml
        >>> model = ml.LogisticRegression().fit([[0], [2]], ["no", "yes"])
        >>> model.predict(ad.from_iterable([[5], [-5]])).collect()
        ['yes', 'no']
        """
        return self._apply(
            lambda rows: self.classes_[_log_chances(self.coef_, self.intercept_, rows).argmax(1)], X
        )


def _classes(batch: tuple[Array, ...]) -> Array:
    rows, targets = batch
    if targets.size != len(rows):
        raise ad.DataError(f"each row must have one class, not {targets[0]!r:.60}")
    found = (
        np.unique(targets) if targets.dtype != object else np.array([*dict.fromkeys(targets.flat)], object)
    )
    for each in found.tolist():
        if not isinstance(each, (str, bytes, Real, np.bool_)) or (isinstance(each, float) and each % 1 != 0):
            raise ad.DataError(f"classes must be text or whole numbers, not {each!r:.60}")
    return np.unique(found.tolist())


def _all_classes(earlier: Array, later: Array) -> Array:
    if (earlier.dtype.kind in "US") != (later.dtype.kind in "US"):
        raise ad.DataError(f"classes must be all text or all numbers, not {earlier[0]} and {later[0]}")
    return np.union1d(earlier, later)


def _log_chances(weights: Array, offsets: Array, rows: Array) -> Array:
    scores = weights @ rows.T + offsets[:, None]
    if len(weights) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    scores -= scores.max(axis=0)
    return (scores - np.log(np.exp(scores).sum(axis=0))).T


def _loss(classes: Array, weights: Array, offsets: Array, rows: Array, targets: Array) -> tuple[Any, ...]:
    """A batch's log loss, and its gradient by each weight and each offset."""
    logs, true = (
        _log_chances(weights, offsets, rows),
        (np.arange(len(rows)), classes.searchsorted(targets.ravel())),
    )
    errors = np.exp(logs)
    errors[true] -= 1
    errors = errors[:, -len(weights) :]
    return -logs[true].sum(), errors.T @ rows, errors.sum(axis=0)
