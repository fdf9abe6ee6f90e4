"""What PySpark, LINQ and Dask Bag call things, so that an AttributeError can say what we call them."""

from typing import NoReturn

# Lower case and without underscores, which covers all three spellings.
_OURS = {
    "flat_map(f)": "selectmany flatten explode",
    "filter(f)": "where remove",
    "map(f)": "pluck starmap keyby keys values withcolumn cast",
    "map(f).count()": "foreach",
    "concat(other), or set_union(other) to drop duplicates": "union unionall",
    "set_intersection(other)": "intersection intersect",
    "set_difference(other)": "subtract except",
    "group_by(key, value=).reduce(f)": "reducebykey foldbykey foldby",
    "group_by(key).aggregate(ad.Aggregator(...))": "aggregatebykey aggregateby combinebykey agg",
    "group_by(key, value=).map_groups(f)": "groupbykey tolookup",
    "group_join(other, key)": "cogroup groupwith",
    "count_by(key)": "countbykey countbyvalue frequencies valuecounts",
    "sort(key)": "sortby sortbykey orderby thenby sortvalues sorted order",
    "sort(key, reverse=True)": "orderbydescending thenbydescending",
    "sort(key).take(n)": "takeordered",
    "top(n, key)": "topk nlargest",
    'join(other, key, how="left")': "leftouterjoin leftjoin",
    'join(other, key, how="right")': "rightouterjoin",
    'join(other, key, how="outer")': "fullouterjoin",
    'join(other, key, how="anti")': "subtractbykey",
    "cross(other)": "cartesian product crossjoin",
    "distinct(key)": "distinctby dropduplicates unique",
    "enumerate()": "zipwithindex zipwithuniqueid index",
    "apply_partitions(f)": "mappartitions mappartitionswithindex glom applyperpartition",
    "hash_partition(key, n=)": "partitionby",
    "repartition(n)": "coalesce",
    "persist()": "cache checkpoint",
    "collect()": "compute tolist toarray collectasmap todictionary",
    "take(n)": "head",
    "a for loop": "tolocaliterator asenumerable",
    "mean(value)": "average avg",
    "reduce(f) or aggregate(...)": "fold treereduce treeaggregate reduction",
    "sample(fraction, seed=)": "randomsample takesample",
    "write_text(folder)": "saveastextfile totextfiles",
    "write_csv(folder), write_jsonl or write_parquet": "write tocsv tojson toparquet",
    "to_pandas()": "todf todataframe",
    "count()": "longcount",
    "any(f)": "contains isempty",
}
_FALSE_FRIENDS = {"Select": "map(f)", "Take": "limit(n)"}


def refuse_unknown(owner: object, name: str, advice: str = "") -> NoReturn:
    def plain(text: str) -> str:
        return text.replace("_", "").lower()

    ours = None
    if not name.startswith("_"):
        ours = next(
            (f"{each}(...)" for each in dir(type(owner)) if plain(each) == plain(name) and each[0] != "_"),
            None,
        )
        ours = _FALSE_FRIENDS.get(name, ours)
        ours = ours or next((each for each, theirs in _OURS.items() if plain(name) in theirs.split()), None)
    cure = advice or (ours and f"in adryad that is {ours}")
    raise AttributeError(
        f"{type(owner).__name__} has no `{name}`{f'; {cure}' if cure else ''}", name=name, obj=owner
    )
