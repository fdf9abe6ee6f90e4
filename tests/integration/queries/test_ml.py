"""`adryad.ml` against scikit-learn and NetworkX, on data that they ship."""

import pickle
import random
import tracemalloc

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster as clustering
from sklearn import datasets, linear_model

import adryad as ad
from adryad import ml

IRIS, SPECIES = datasets.load_iris(return_X_y=True)
PATIENTS, PROGRESS = datasets.load_diabetes(return_X_y=True, scaled=False)


def rows(*arrays):
    return ad.from_iterable(zip(*(each.tolist() for each in arrays), strict=True), partitions=3)


def uneven_batches(*arrays):
    return ad.from_iterable(zip(*(np.split(each, [1, 1, 40]) for each in arrays), strict=True))


# k-means


@pytest.mark.parametrize(
    "given",
    [np.array, lambda x: rows(x).map(lambda row: row[0]), lambda x: uneven_batches(x).map(lambda b: b[0])],
)
def test_kmeans_takes_the_same_rounds(given):
    wine = datasets.load_wine().data
    ours = ml.KMeans(4, init=wine[:4]).fit(given(wine))
    theirs = clustering.KMeans(4, init=wine[:4]).fit(wine)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_allclose(ours.inertia_, theirs.inertia_)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.predict(wine).tolist() == theirs.labels_.tolist()
    assert ours.predict(ad.from_iterable(wine)).collect() == theirs.labels_.tolist()


def test_kmeans_starts_well_and_a_seed_outranks_the_partitions():
    digits = datasets.load_digits().data
    ours = ml.KMeans(10, random_state=0).fit(digits)
    assert ours.inertia_ < 1.02 * clustering.KMeans(10, n_init=3, random_state=0).fit(digits).inertia_
    again = ml.KMeans(10, random_state=0).fit(ad.from_iterable(digits, partitions=3))
    assert_allclose(again.cluster_centers_, ours.cluster_centers_)


def test_kmeans_refills_an_empty_cluster():
    start = [IRIS[0], IRIS[1], IRIS[0] + 100]
    theirs = clustering.KMeans(3, init=start).fit(IRIS)
    assert_allclose(ml.KMeans(3, init=start).fit(IRIS).cluster_centers_, theirs.cluster_centers_)


def test_kmeans_with_fewer_distinct_rows_than_clusters():
    assert ml.KMeans(3).fit([[1, 2]] * 5).cluster_centers_.tolist() == [[1, 2]] * 3


def test_kmeans_far_from_zero():
    near, far = (ml.KMeans(3, init=x[::50]).fit(x).predict(x) for x in (IRIS, IRIS + 1e9))
    assert near.tolist() == far.tolist()


def test_many_centres_need_little_memory():
    points = np.arange(20_000.0)[:, None]
    tracemalloc.start()
    try:
        labels = ml.KMeans(1000, init=points[::20], max_iter=1).fit(points).predict(points)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(labels)) == 1000
    assert peak < 40e6  # A score for each row and centre would take 160 MB.


# Regression


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("features", "targets"),
    [
        (PATIENTS, PROGRESS),
        datasets.load_linnerud(return_X_y=True),
        (PATIENTS[:5], PROGRESS[:5]),
        (np.c_[IRIS, 3 * IRIS[:, 0], np.full(150, 0.1), np.zeros(150), np.eye(3)[SPECIES]], IRIS[:, 0] ** 2),
    ],
    ids=["one target", "three targets", "few rows", "redundant columns"],
)
def test_linear_regression(features, targets, fit_intercept):
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(features, targets)
    for given in [
        (features, targets),
        (rows(features, targets),),
        (uneven_batches(features, targets),),
        (ad.from_iterable(features), ad.from_iterable(targets, partitions=2)),
    ]:
        ours = ml.LinearRegression(fit_intercept=fit_intercept).fit(*given)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-8)
    assert_allclose(ours.predict(ad.from_iterable(features)).collect(), theirs.predict(features))


def test_a_column_of_nanoseconds_does_not_drown_the_others():
    times = 1.7e18 + 1e12 * np.arange(150)
    model = ml.LinearRegression().fit(np.c_[times, IRIS[:, 1]], 1e-12 * times + 2 * IRIS[:, 1])
    assert_allclose(model.coef_, [1e-12, 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("features", "classes", "options"),
    [
        (IRIS, np.array(["setosa", "versicolor", "virginica"], object)[SPECIES], {}),
        (IRIS, SPECIES == 1, {"fit_intercept": False, "C": 0.1}),
        (PATIENTS, (PROGRESS > 150) * 2.0 - 1, {}),
    ],
    ids=["three names", "flags", "unscaled"],
)
def test_logistic_regression(features, classes, options):
    ours = ml.LogisticRegression(**options).fit(rows(features, classes))
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10, **options)
    theirs.fit(features, classes)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.predict_proba(features), theirs.predict_proba(features), atol=1e-4)
    copy = pickle.loads(pickle.dumps(ours))
    assert np.concatenate(copy.predict(ad.from_iterable([features])).collect()).tolist() == (
        theirs.predict(features).tolist()
    )


def test_logistic_regression_warns_when_cut_short():
    with pytest.warns(UserWarning, match="raise `max_iter`"):
        ml.LogisticRegression(max_iter=1).fit(IRIS, SPECIES)


# Graphs


def test_pagerank():
    # Each link goes one way, so that some nodes have none. Some are repeated, and one is a loop.
    edges = [*nx.les_miserables_graph().edges, ("Valjean", "Valjean"), ("Napoleon", "Myriel")]
    ranks = ml.pagerank(ad.from_iterable(edges, partitions=2))
    assert dict(ranks) == pytest.approx(nx.pagerank(nx.DiGraph(edges), tol=1e-12), abs=1e-6)
    assert ranks.sum(1) == pytest.approx(1)


def test_pagerank_counts_its_rounds_afresh_for_each_run():
    edges = ad.from_iterable(nx.karate_club_graph().to_directed().edges, partitions=1)
    with pytest.raises(ad.JobFailed, match="after 2 rounds; raise `max_iter`"):
        ml.pagerank(edges, max_iter=2).count()
    ranks = ml.pagerank(edges, alpha=0, max_iter=1).unpersist()
    assert ranks.max(1) == ranks.min(1) == pytest.approx(1 / 34)


def shuffled_chain():
    return nx.path_graph(random.Random(1).sample(range(300), 300))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nx.union(nx.florentine_families_graph(), nx.davis_southern_women_graph()),
        lambda: nx.gnm_random_graph(300, 200, seed=1),
        shuffled_chain,
    ],
)
def test_connected_components(make):
    graph = make()
    edges = ad.from_iterable([*graph.edges, *((node, node) for node in nx.isolates(graph))], partitions=2)
    expected = [(node, min(nodes)) for nodes in nx.connected_components(graph) for node in nodes]
    assert sorted(ml.connected_components(edges)) == sorted(expected)


@pytest.mark.parametrize("algorithm", [ml.pagerank, ml.connected_components])
def test_edges_are_pairs(algorithm):
    assert algorithm(ad.from_iterable([])).collect() == []
    assert sorted(dict(algorithm(ad.from_iterable(np.array([[1, 2], [2, 1]]))))) == [1, 2]
    for edge in ["ab", (1, 2, 0.5), {0: 1, 1: 2}, (1, float("nan"))]:
        with pytest.raises(ad.JobFailed, match=r"an edge must be|NaN for an end"):
            algorithm(ad.from_iterable([edge])).collect()
    with pytest.raises(ad.UsageError, match="from_iterable"):
        algorithm([(1, 2)])


# Mistakes

Linear, Logistic, some = ml.LinearRegression, ml.LogisticRegression, ad.from_iterable
MISTAKES = [
    (lambda: ml.KMeans(2.5), "`n_clusters` must be a whole number"),
    (lambda: ml.KMeans(init="random"), "`init` must be"),
    (lambda: ml.KMeans(2, init=IRIS[:3]).fit(IRIS), "`init` has 3 centres"),
    (lambda: ml.KMeans(3).fit(IRIS[:2]), "2 rows cannot make 3 clusters"),
    (lambda: ml.KMeans(1).fit([]), "no rows"),
    (lambda: ml.KMeans(1).fit([1, 2, 3]), "rows of one or more numbers"),
    (lambda: ml.KMeans(1).fit(ad.range(4, partitions=2)), "rows of one or more numbers"),
    (lambda: ml.KMeans(1).fit(some([{"x": 1}])), "map dicts to lists"),
    (lambda: ml.KMeans(1).fit(some([[1], [1, 2]], partitions=2)), "one length"),
    (lambda: ml.KMeans(1).fit([[None]]), "features hold None"),
    (lambda: ml.KMeans(1).predict(IRIS), "call `fit` first"),
    (lambda: Linear().fit(IRIS, SPECIES).predict(IRIS[:, :3]), "rows of 4 numbers"),
    (lambda: Linear().fit(some([])), "no rows"),
    (lambda: Linear().fit(IRIS), "two arrays, two datasets"),
    (lambda: Linear().fit(IRIS, some(SPECIES)), "two arrays, two datasets"),
    (lambda: Linear().fit(IRIS, 3), "give one for each"),
    (lambda: Linear().fit(IRIS, SPECIES[1:]), "give one for each"),
    (lambda: Linear().fit(some(IRIS), some(SPECIES[1:])), "150 records have 149 targets"),
    (lambda: Linear().fit(some(IRIS)), r"\(features, target\)"),
    (lambda: Linear().fit(IRIS, SPECIES * np.nan), "targets hold None"),
    (lambda: Logistic(C=0), "`C` must be above 0"),
    (lambda: Logistic(max_iter=0), "`max_iter` must be"),
    (lambda: Logistic().fit(IRIS, SPECIES * 0), "two or more classes"),
    (lambda: Logistic().fit(IRIS, IRIS[:, 0]), "text or whole numbers"),
    (lambda: Logistic().fit(IRIS, ["a", None] * 75), "text or whole numbers"),
    (lambda: Logistic().fit(IRIS, np.eye(3)[SPECIES]), "one class"),
    (lambda: Logistic().fit(some([([0], 1), ([1], "a")], partitions=2)), "all text or all numbers"),
    (lambda: ml.pagerank(some([]), alpha=1), "`alpha` must be"),
    (lambda: ml.pagerank(some([]), tol=0), "`tol` must be"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ad.AdryadError, match=message):
        mistake()
