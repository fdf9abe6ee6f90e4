"""What PySpark, LINQ and Dask Bag call things, so that an AttributeError can say what we call them."""

from typing import NoReturn

# Lower case and without underscores, which covers all three spellings.
_OURS = {
    "flat_map(f)": "selectmany explode",
    "flat_map(iter)": "flatten",
    "filter(f)": "where",
    "filter(lambda record: not f(record))": "remove",
    "map(f)": "pluck withcolumn cast",
    "map(lambda record: f(*record))": "starmap",
    "map(lambda record: (f(record), record))": "keyby",
    "map(lambda pair: pair[0])": "keys",
    "map(lambda pair: pair[1])": "values",
    "map(f).count()": "foreach",
    "concat(other), or set_union(other) to drop duplicates": "union unionall",
    "set_intersection(other)": "intersection intersect",
    "set_difference(other)": "except",
    'join(other, None, how="anti")': "subtract",
    "group_by(0, value=1).reduce(f)": "reducebykey foldbykey",
    "group_by(0, value=1).aggregate(ad.Aggregator(...))": "aggregatebykey combinebykey",
    "group_by(key).aggregate(ad.Aggregator(...))": "aggregateby foldby agg",
    "group_by(0, value=1).map_groups(list)": "groupbykey",
    "group_by(key).map_groups(list)": "tolookup",
    (
        "map_values(lambda v: (0, v)).concat(other.map_values(lambda v: (1, v))).group_by(0, value=1)"
        ".map_groups(lambda tagged: tuple([v for tag, v in tagged if tag == side] for side in (0, 1)))"
    ): "cogroup groupwith",
    "count_by(0)": "countbykey",
    "count_by()": "countbyvalue frequencies valuecounts",
    "sort(key)": "sortby orderby sortvalues sorted order",
    "sort(0)": "sortbykey",
    "sort(key, reverse=True)": "orderbydescending",
    "sort((first_key, key))": "thenby",
    "sort((first_key, ad.desc(key)))": "thenbydescending",
    "sort(key).take(n)": "takeordered",
    "top(n, key)": "topk nlargest",
    'join(other, key, how="left")': "leftouterjoin leftjoin",
    'join(other, key, how="right")': "rightouterjoin",
    'join(other, key, how="outer")': "fullouterjoin",
    'join(other, 0, how="anti")': "subtractbykey",
    "cross(other)": "cartesian product crossjoin",
    "distinct(key)": "distinctby dropduplicates unique",
    "enumerate()": "index",
    "enumerate().map(lambda pair: pair[::-1])": "zipwithindex zipwithuniqueid",
    "apply_partitions(f)": "mappartitions applyperpartition",
    "apply_partitions(lambda part: f(ad.context().index, part))": "mappartitionswithindex",
    "apply_partitions(lambda part: [list(part)])": "glom",
    "hash_partition(key, n=)": "partitionby",
    "repartition(n)": "coalesce",
    "persist()": "cache checkpoint",
    "collect()": "compute tolist toarray",
    "dict(dataset.collect()), for pairs": "collectasmap todictionary",
    "take(n)": "head",
    "a for loop": "tolocaliterator asenumerable",
    "mean(value)": "average avg",
    "reduce(f) or aggregate(...)": "fold treereduce treeaggregate reduction",
    "sample(fraction, seed=)": "randomsample",
    "map(lambda record: (random.random(), record)).sort(0).map(lambda pair: pair[1]).take(n)": "takesample",
    "write_text(folder)": "saveastextfile totextfiles",
    "write_csv(folder), write_jsonl or write_parquet": "write tocsv tojson toparquet",
    "to_pandas()": "todf todataframe",
    "count()": "longcount",
    "any(lambda record: record == value)": "contains",
    "take(1) == []": "isempty",
}
_FALSE_FRIENDS = {
    "Select": "map(f)",
    "Take": "limit(n)",
    "Any": "any(f), or take(1) != [] without a function",
}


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
