"""Machine learning and graph algorithms, written on adryad's public names. It needs the extra [ml].

>>> from adryad import ml
>>> ml.KMeans(1).fit(ad.from_iterable([[0, 0], [2, 4]])).cluster_centers_.tolist()
[[1.0, 2.0]]
"""

from importlib.util import find_spec

if not (find_spec("numpy") and find_spec("scipy")):
    raise ImportError("adryad.ml needs NumPy and SciPy: install adryad's extra [ml]")

from adryad.ml.clustering import KMeans
from adryad.ml.graphs import connected_components, pagerank
from adryad.ml.linear import LinearRegression, LogisticRegression

__all__ = ["KMeans", "LinearRegression", "LogisticRegression", "connected_components", "pagerank"]
