"""Show the results as Markdown or JSON."""

import json
from statistics import geometric_mean

from catalogue import Engine
from results import FIGURES, Figure, Result, Results, Row

MISSING = "n/a"


def as_markdown(results: Results, engines: list[Engine], repeat: int, machine: dict[str, str]) -> str:
    runs = "one run" if repeat == 1 else f"median of {repeat} runs"
    blocks = []
    for scale, rows in results.items():
        blocks.append(f"Scale {scale:g}: wall time and peak memory of the whole process tree, {runs}.")
        blocks.append(_scale_table(rows, engines))
    base, *larger = results
    for scale in larger:
        blocks.append(f"Scale {scale:g} as a multiple of scale {base:g}, with {scale / base:g}x the input.")
        blocks.append(_growth_table(results[base], results[scale], engines))
    blocks.append(", ".join(f"{name}: {value}" for name, value in machine.items()))
    return "\n\n".join(blocks)


def as_json(results: Results, seed: int, machine: dict[str, str]) -> str:
    entries = [
        {
            "scale": scale,
            "workload": workload,
            "engine": engine,
            "status": result.status,
            **{figure: result.median(figure) for figure in FIGURES},
            "runs": result.runs,
        }
        for scale, rows in results.items()
        for workload, row in rows.items()
        for engine, result in row.items()
    ]
    return json.dumps({"machine": machine, "seed": seed, "results": entries}, indent=2) + "\n"


def _scale_table(rows: dict[str, Row], engines: list[Engine]) -> str:
    columns = [["Workload", *rows]]
    columns += [[engine.title, *(_cell(row, engine) for row in rows.values())] for engine in engines]
    means = ["Geometric mean", *("" for _ in engines)]
    for ours in (engine for engine in engines if engine.is_adryad):
        # A mean of only the workloads that adryad got right would flatter it.
        complete = not any(row[ours.name].failed for row in rows.values())
        for title, ratios in _comparisons(list(rows.values()), ours, engines).items():
            columns.append([title, *map(_times, ratios)])
            known = [ratio for ratio in ratios if ratio is not None]
            means.append(_times(geometric_mean(known) if known and complete else None))
    lines = [list(line) for line in zip(*columns, strict=True)]
    return _table([*lines, means] if any(means[1:]) else lines)


def _comparisons(rows: list[Row], ours: Engine, engines: list[Engine]) -> dict[str, list[float | None]]:
    """Return the columns that compare one adryad with the other engines that were chosen."""

    def fastest(row: Row, *names: str) -> float | None:
        return min(filter(None, (row[name].median("seconds") for name in names)), default=None)

    titles = {engine.name: engine.title for engine in engines}
    # Only these run the same functions as adryad.
    peers = [name for name in ("spark", "dask") if name in titles]
    label = f" ({ours.memory})" if ours.memory else " (cluster)" if ours.daemons else ""
    columns = {}
    if peers:
        rival = titles[peers[0]] if len(peers) == 1 else "faster of PySpark, Dask"
        columns[f"Speed-up over {rival}{label}"] = [
            _ratio(fastest(row, *peers), fastest(row, ours.name)) for row in rows
        ]
    if "python" in titles:
        columns[f"Speed-up over Python{label}"] = [
            _ratio(fastest(row, "python"), fastest(row, ours.name)) for row in rows
        ]
    for name, title in {"polars": "Polars", "hand": "hand-tuned"}.items():
        if name in titles:
            columns[f"Time / {title}{label}"] = [
                _ratio(fastest(row, ours.name), fastest(row, name)) for row in rows
            ]
    if ours.memory and "adryad" in titles:
        columns[f"Time / default memory{label}"] = [
            _ratio(fastest(row, ours.name), fastest(row, "adryad")) for row in rows
        ]
    if ours.daemons and "adryad" in titles:
        columns["Cluster's time / local"] = [
            _ratio(fastest(row, ours.name), fastest(row, "adryad")) for row in rows
        ]
    return columns


def _cell(row: Row, engine: Engine) -> str:
    result = row[engine.name]
    if result.status != "ok":
        return result.status
    seconds, peak, workers = map(result.median, FIGURES)
    return f"{seconds:.2f} s, {peak:.0f} MiB" + (f" (workers {workers:.0f})" if engine.is_adryad else "")


def _growth_table(small: dict[str, Row], large: dict[str, Row], engines: list[Engine]) -> str:
    lines = [["Workload", *(engine.title for engine in engines)]]
    for workload in small:
        cells = (_growth(small[workload][e.name], large[workload][e.name], e) for e in engines)
        lines.append([workload, *cells])
    return _table(lines)


def _growth(small: Result, large: Result, engine: Engine) -> str:
    def grew(figure: Figure) -> str:
        return _times(_ratio(large.median(figure), small.median(figure)))

    for result in (large, small):
        if result.status != "ok":
            return result.status
    workers = f" (workers {grew('workers_peak_mib')})" if engine.is_adryad else ""
    return f"time {grew('seconds')}, memory {grew('peak_mib')}{workers}"


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def _times(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{ratio:.2f}x"


def _table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *body = lines
    rule = ["-" * width for width in widths]
    padded = (map(str.ljust, line, widths, strict=True) for line in (header, rule, *body))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
