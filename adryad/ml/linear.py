"""Linear and logistic regression."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np

import adryad as ad
from adryad.ml.batches import Array, Model, batches, matrix, shapes, total


class LinearRegression(Model):
    """Least squares in one pass, by QR. Memory holds a batch, and a square of the number of features.

    >>> model = ml.LinearRegression().fit(ad.range(9).map(lambda x: ([x], 2 * x + 1)))
    >>> model.predict([[10]]).round().tolist()
    [21.0]
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any = None) -> Self:
        """From arrays, or from a dataset of (features, target), each one row or a batch."""
        first = int(self.fit_intercept)
        try:
            triangle, width, has_one_target = (
                batches(X, y, labelled=True).map(partial(_factor, first)).reduce(_both)
            )
        except ad.EmptyDataset:
            raise ad.DataError("there are no rows to fit") from None
        # Below the row of the column of ones lies the same problem with its means taken off.
        features, targets = triangle[:, first : first + width], triangle[:, first + width :]
        noise = np.finfo(float).eps * width * 16 * np.linalg.norm(features, 2)
        weights = (
            np.linalg.pinv(features[first:], noise / max(np.linalg.norm(features[first:]), 1e-300))
            @ targets[first:]
        )
        offsets = (
            (targets[0] - features[0] @ weights) / triangle[0, 0] if first else np.zeros(weights.shape[1])
        )
        self.coef_, self.intercept_ = (weights[:, 0], offsets[0]) if has_one_target else (weights.T, offsets)
        self.n_features_in_ = width
        return self

    def predict(self, X: Any) -> Any:
        """An array for an array, and a dataset for a dataset."""
        return self._apply(lambda rows: rows @ self.coef_.T + self.intercept_, X)


def _factor(ones: int, batch: tuple[Array, ...]) -> tuple[Array, int, bool]:
    rows, targets = batch
    joined = np.hstack([np.ones((len(rows), ones)), rows, matrix(targets.reshape(len(rows), -1))])
    return np.linalg.qr(joined, "r"), rows.shape[1], targets.ndim == 1


def _both(earlier: tuple[Array, int, bool], later: tuple[Array, int, bool]) -> tuple[Array, int, bool]:
    if earlier[1:] != later[1:]:
        raise ad.DataError(f"rows must have one length, not {earlier[1]} and {later[1]}; so must targets")
    return np.linalg.qr(np.vstack([earlier[0], later[0]]), "r"), earlier[1], earlier[2]


class LogisticRegression(Model):
    """Binary or multinomial, with scikit-learn's L2 penalty `1 / C`. Each step of L-BFGS is one pass.

    The rows are kept in scratch while it fits. Memory holds a batch and the weights.

    >>> model = ml.LogisticRegression().fit(ad.range(10).map(lambda x: ([x], "high" if x > 4 else "low")))
    >>> model.predict([[1], [8]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self, *, C: float = 1.0, fit_intercept: bool = True, max_iter: int = 1000, tol: float = 1e-6
    ) -> None:
        if not C > 0:
            raise ad.UsageError(f"`C` must be above 0, not {C!r}")
        self.C, self.fit_intercept, self.max_iter, self.tol = C, fit_intercept, max_iter, tol

    def fit(self, X: Any, y: Any = None) -> Self:
        """From arrays, or from a dataset of (features, class), each one row or a batch."""
        from scipy.optimize import minimize

        data = batches(X, y, labelled=True).persist()
        sizes, width = shapes(data)
        count, classes = sum(sizes), data.map(lambda batch: np.unique(batch[1])).reduce(np.union1d)
        if len(classes) < 2 or (classes.dtype.kind == "f" and (classes % 1 != 0).any()):
            raise ad.DataError(
                f"targets must be two or more classes, such as whole numbers, not {classes!r:.100}"
            )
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
        """Each row's chance of each of `classes_`: an array for an array, and a dataset for a dataset."""
        return self._apply(lambda rows: np.exp(_log_chances(self.coef_, self.intercept_, rows)), X)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest class: an array for an array, and a dataset for a dataset."""
        return self._apply(
            lambda rows: self.classes_[_log_chances(self.coef_, self.intercept_, rows).argmax(1)], X
        )


def _log_chances(weights: Array, offsets: Array, rows: Array) -> Array:
    scores = weights @ rows.T + offsets[:, None]
    if len(weights) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    scores -= scores.max(axis=0)
    return (scores - np.log(np.exp(scores).sum(axis=0))).T


def _loss(classes: Array, weights: Array, offsets: Array, rows: Array, targets: Array) -> tuple[Any, ...]:
    """With its slope by each weight and each offset."""
    logs, true = (
        _log_chances(weights, offsets, rows),
        (np.arange(len(rows)), classes.searchsorted(targets.ravel())),
    )
    errors = np.exp(logs)
    errors[true] -= 1
    errors = errors[:, -len(weights) :]
    return -logs[true].sum(), errors.T @ rows, errors.sum(axis=0)
