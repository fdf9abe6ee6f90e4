"""Run the chosen workloads on the chosen engines. `scripts/bench` starts this in its virtual environment."""

import argparse
import sys
import tempfile
from pathlib import Path

import answers
import inputs
import machine
import options
import report
from catalogue import ENGINES, Engine
from daemons import running_cluster
from measure import Measurement, measure
from results import FIGURES, Result, Results, Row


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr)


def _measure(engine: Engine, command: list[str], cwd: Path) -> Measurement:
    if not engine.daemons:
        return measure(command, cwd)
    names: dict[str, dict[str, str]] = {f"daemon-{number}": {} for number in range(engine.daemons)}
    # Scratch is on the same disk as that of local mode.
    with tempfile.TemporaryDirectory() as folder, running_cluster(Path(folder), names) as cluster:
        variables = cluster.variables | {"ADRYAD_MANAGER": cluster.address}
        return measure(command, cwd, variables, [each.pid for each in cluster.processes.values()])


def run_once(engine: Engine, workload: str, data: Path) -> tuple[Measurement, str | None]:
    """Return the measurement and the answer, which is None after a crash."""
    inputs.warm(data, workload)
    # Output goes beside the inputs, because the system's temporary folder may be small or in memory.
    with tempfile.TemporaryDirectory(prefix=".running-", dir=data) as folder:
        out = Path(folder, "out")
        run = _measure(engine, engine.command(workload, data, out), Path(folder))
        if run.status == 0:
            return run, answers.read(workload, run.stdout, out)
    tail = "\n".join(run.stderr.splitlines()[-40:])
    say(f"{engine.name} exited with status {run.status} on {workload}:\n{tail}")
    return run, None


def run_workload(workload: str, scale: float, args: argparse.Namespace, has_java: bool) -> Row:
    row = {engine.name: Result() for engine in args.engines}
    for engine in args.engines:
        if workload in engine.lacks:
            row[engine.name].status = "n/a"
        elif engine.needs_java and not has_java:
            row[engine.name].status = "skipped"
    if all(result.status != "ok" for result in row.values()):
        return row

    data = inputs.prepare(args.dir, workload, scale, args.seed)
    already_run = {}
    expected = answers.load(data, workload)
    if expected is None:
        say(f"finding plain Python's answer to {workload} at scale {scale:g}")
        run, expected = run_once(ENGINES["python"], workload, data)
        if expected is None:
            sys.exit(f"bench: cannot check {workload} without plain Python's answer")
        answers.save(data, workload, expected)
        already_run["python"] = run, expected

    # Engines take turns, so that a slow spell on the machine falls on all of them.
    for _ in range(args.repeat):
        for engine in args.engines:
            result = row[engine.name]
            if result.status != "ok":
                continue
            run, answer = already_run.pop(engine.name, None) or run_once(engine, workload, data)
            result.runs.append({figure: getattr(run, figure) for figure in FIGURES})
            if answer is None:
                result.status = "CRASHED"
            elif not answers.agree(answer, expected):
                result.status = "WRONG"
                say(f"{engine.name} answered {answer!r} on {workload}, but plain Python {expected!r}")
            figures = f"{run.seconds:.2f} s, {run.peak_mib:.0f} MiB"
            say(f"{workload} at scale {scale:g} on {engine.name}: {figures}, {result.status}")
    return row


def main() -> int:
    args = options.parse(sys.argv[1:])
    facts = machine.describe()
    has_java = "Java" in facts
    if not has_java and any(engine.needs_java for engine in args.engines):
        say("skipping Spark, which needs Java: none works in JAVA_HOME or, without that, on PATH")

    results: Results = {scale: {} for scale in args.scales}
    # A workload's scales run back to back, because they are compared with each other.
    for workload in args.workloads:
        for scale in args.scales:
            results[scale][workload] = run_workload(workload, scale, args, has_java)

    print(report.as_markdown(results, args.engines, args.repeat, facts))
    if args.json:
        args.json.write_text(report.as_json(results, args.seed, facts))
    every = (result for rows in results.values() for row in rows.values() for result in row.values())
    return int(any(result.failed for result in every))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
