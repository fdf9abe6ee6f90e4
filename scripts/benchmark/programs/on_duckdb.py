"""The workloads rewritten in SQL for DuckDB, to show what giving up Python functions would gain."""

import sys
from pathlib import Path

import duckdb
from common import SIMILAR_COLOUR, TPCH, TPCH_TABLES, VISIT_GAP_S, rounded, top_counts

WORKLOAD, DATA, OUT = sys.argv[1:]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def files(name: str) -> str:
    return literal(f"{DATA}/{name}/*")


def csv(name: str, separator: str, **columns: str) -> str:
    dialect = f"header=false, auto_detect=false, quote='', escape='', sep='{separator}'"
    return f"read_csv({files(name)}, {dialect}, columns={columns})"


def scalar(query: str) -> object:
    return duckdb.execute(query).fetchall()[0][0]


def most_common(source: str) -> object:
    query = f"select item, count(*) n from {source} group by item order by n desc limit 20"
    return top_counts(duckdb.execute(query).fetchall())


def tiny() -> object:
    return scalar("select sum(range * range) from range(1000)")


def wordcount() -> object:
    prose = csv("prose", ",", line="VARCHAR")
    return most_common(f"(select unnest(string_split(line, ' ')) item from {prose})")


def histogram() -> object:
    return most_common(csv("queries", "\t", ts="BIGINT", uid="INT", item="VARCHAR"))


def terasort() -> object:
    records = csv("records", "\t", line="VARCHAR")
    Path(OUT).mkdir()
    duckdb.execute(f"""
        copy (select line from {records} order by line[:10])
        to {literal(f"{OUT}/part-0")} (header false, quote '', sep '\t')
    """)
    return "written"


def skyserver() -> object:
    return scalar(f"""
        with stars as (from {csv("stars", ",", id="INT", colour="INT")})
        select count(distinct other) from {csv("neighbours", ",", star="INT", other="INT")}
        join stars a on a.id = star
        join stars b on b.id = other
        where abs(a.colour - b.colour) < {SIMILAR_COLOUR}
    """)


def visits() -> object:
    events = f"read_ndjson({files('events')}, columns={{'user': 'VARCHAR', 'ts': 'INT'}})"
    return scalar(f"""
        select count(*)
        from (select ts - lag(ts) over (partition by "user" order by ts) gap from {events})
        where gap is null or gap > {VISIT_GAP_S}
    """)


def tpch(query: str) -> object:
    for name in (each for each in TPCH_TABLES if each in query):
        duckdb.execute(f"create view {name} as from {literal(f'{DATA}/tpch/{name}.parquet')}")
    return rounded(duckdb.execute(query).fetchall())


if __name__ == "__main__":
    print(tpch(TPCH[WORKLOAD]) if WORKLOAD in TPCH else globals()[WORKLOAD]())
