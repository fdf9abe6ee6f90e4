"""The workloads rewritten as Polars expressions, which is what a user would do to go faster."""

import sys

import polars as pl
from common import PAGERANK_ROUNDS, SIMILAR_COLOUR, VISIT_GAP_S, top_counts
from everyday import RATES, REQUEST, STOP_WORDS
from polars import col

WORKLOAD, DATA, OUT = sys.argv[1:]


def table(name: str, separator: str, **schema: type[pl.DataType]) -> pl.LazyFrame:
    files = f"{DATA}/{name}/*"
    return pl.scan_csv(files, has_header=False, separator=separator, quote_char=None, schema=schema)


def lines(name: str) -> pl.LazyFrame:
    return table(name, "\x01", line=pl.String)  # No input has this separator.


def scalar(frame: pl.LazyFrame) -> object:
    return frame.collect(engine="streaming").item()


def top_totals(frame: pl.LazyFrame, keys: list[str], total: pl.Expr) -> object:
    # Far more than five, so that those tied for fifth place are among them.
    rows = frame.group_by(keys).agg(total=total).top_k(200, by="total").collect(engine="streaming").rows()
    return top_counts((row[:-1] if len(keys) > 1 else row[0], row[-1]) for row in rows)


def tiny() -> object:
    return pl.select((pl.int_range(1000) ** 2).sum()).item()


def wordcount() -> object:
    words = lines("prose").select(word=col("line").str.split(" ")).explode("word")
    return top_totals(words, ["word"], pl.len())


def histogram() -> object:
    queries = table("queries", "\t", time=pl.Int64, user=pl.Int64, query=pl.String)
    return top_totals(queries, ["query"], pl.len())


def terasort() -> object:
    records = lines("records").sort(col("line").str.slice(0, 10), maintain_order=True)
    records.sink_csv(f"{OUT}/part-0", include_header=False, quote_style="never", mkdir=True)
    return "written"


def skyserver() -> object:
    stars = table("stars", ",", star=pl.Int64, colour=pl.Int64)
    return scalar(
        table("neighbours", ",", star=pl.Int64, other=pl.Int64)
        .join(stars, on="star")
        .join(stars.rename({"star": "other", "colour": "other_colour"}), on="other")
        .filter((col("colour") - col("other_colour")).abs() < SIMILAR_COLOUR)
        .select(col("other").n_unique())
    )


def pagerank() -> object:
    pairs = table("links", ",", page=pl.Int64, target=pl.Int64)
    links = pairs.with_columns(degree=pl.len().over("page")).collect()
    ranks = links.select(col("page").unique(), rank=1.0)
    for _ in range(PAGERANK_ROUNDS):
        ranks = (
            links.lazy()
            .join(ranks.lazy(), on="page")
            .select(page="target", share=col("rank") / col("degree"))
            .group_by("page")
            .agg(rank=0.15 + 0.85 * col("share").sum())
            .collect()
        )
    return round(ranks["rank"].max(), 3)


def visits() -> object:
    events = pl.scan_ndjson(f"{DATA}/events/*", schema={"user": pl.String, "ts": pl.Int64})
    starts = (col("user") != col("user").shift()) | (col("ts").diff() > VISIT_GAP_S)
    return scalar(events.sort("user", "ts").select(starts.fill_null(True).sum()))


def weblog() -> object:
    groups = lines("weblog").select(col("line").str.extract_groups(f"^{REQUEST.pattern}")).unnest("line")
    hits = groups.select(
        day=col("2").str.split(":").list.first(),
        path=col("4").str.split("?").list.first().str.to_lowercase(),
        status=col("5").cast(pl.Int64),
        size=col("6").cast(pl.Int64, strict=False).fill_null(0),
    )
    path = col("path").str
    pages = hits.filter(col("status") == 200, ~path.ends_with(".css"), ~path.ends_with(".js"))
    return top_totals(pages, ["day", "path"], col("size").sum())


def listings() -> object:
    def number(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(",", "", literal=True).cast(pl.Int64, strict=False)

    def number_before(marker: str) -> pl.Expr:
        return number(col("facts").str.split_exact(marker, 1).struct[0].str.split(" ").list.last())

    is_flat = col("title").str.contains_any(["condo", "apartment"], ascii_case_insensitive=True)
    homes = pl.scan_csv(f"{DATA}/listings/*", infer_schema=False).select(
        city=col("city").str.strip_chars().str.to_titlecase(),
        kind=pl.when(is_flat).then(pl.lit("flat")).otherwise(pl.lit("house")),
        rooms=number_before(" bds"),
        per_area=number(col("price").str.strip_chars().str.strip_chars_start("$")) // number_before(" sqft"),
    )
    return top_totals(homes.drop_nulls().filter(col("rooms") >= 2), ["city", "kind"], col("per_area").sum())


def documents() -> object:
    each, words, rows = pl.element(), col("words").list, col("rows").list
    texts = pl.scan_ndjson(f"{DATA}/documents/*", schema={"url": pl.String, "text": pl.String}).select(
        site=col("url").str.split("/").list.get(2),
        # The same as str.split() only because this input has no runs of spaces.
        words=col("text").str.replace_all("\n", " ", literal=True).str.split(" "),
        rows=col("text").str.split("\n").list.eval(each.str.strip_chars()).list.filter(each != ""),
    )
    kept = texts.filter(
        words.len().is_between(50, 100_000),
        words.eval(each.str.len_chars()).list.mean().is_between(3, 10),
        words.eval(each.str.contains(r"\p{L}")).list.mean() >= 0.8,
        rows.n_unique() / rows.len() >= 0.7,
        words.eval(each.str.to_lowercase().is_in(list(STOP_WORDS))).list.sum() >= 2,
    )
    return top_totals(kept, ["site"], pl.len())


def orders() -> object:
    schema = {
        "placed": pl.String,
        "currency": pl.String,
        "coupon": pl.String,
        "customer": pl.Struct({"country": pl.String}),
        "items": pl.List(pl.Struct({"price": pl.Float64, "count": pl.Int64, "returned": pl.Boolean})),
    }
    item, cents = pl.element().struct, col("cents")
    cost = (item["price"] * 100).round().cast(pl.Int64) * item["count"]
    due = pl.when(col("coupon").is_null()).then(cents).otherwise(cents - cents // 10)
    totals = (
        pl.scan_ndjson(f"{DATA}/orders/*", schema=schema)
        .with_columns(
            country=col("customer").struct["country"],
            weekday=col("placed").str.to_datetime("%Y-%m-%d %H:%M:%S").dt.weekday() - 1,
            cents=col("items").list.eval(pl.when(item["returned"]).then(0).otherwise(cost)).list.sum(),
        )
        .with_columns(cents=due * col("currency").replace_strict(RATES) // 100)
    )
    return top_totals(totals, ["country", "weekday"], cents.sum())


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
