"""Generated functions in generated queries: optimized, unoptimized and plain Python have one outcome."""

import asyncio
import copy
import inspect
import random
import runpy

import pytest

import adryad as ad

PRELUDE = """
import bisect, heapq, itertools, operator

async def later(value):
    return value

def helper(items, value):
    items.append(value)
"""
# A record is {"n": int, "tags": list}. Each statement may use the state S, and leaves an int in `v`.
STATEMENTS = [
    ("None", "v = (v * {a} + r['n']) % 11"),
    ("None", "v += len(sorted(r['tags']))"),
    ("None", "own = dict(r); own['n'] = {a}; v += own['n']"),
    ("None", "r['n'] = (r['n'] * {a} + v) % 13"),
    ("None", "tags = r['tags']; tags += [v]"),
    ("None", "helper(r['tags'], {a})"),
    ("None", "bisect.insort(r['tags'], v)"),
    ("None", "operator.methodcaller('update', n=v)(r)"),
    ("None", "for each in [[], r['tags']]:\n    each.clear()"),
    ("None", "if r['n'] == 12 + {a} % 4:\n    raise ArithmeticError"),
    ("None", "try:\n    v //= r['n']\nexcept ZeroDivisionError:\n    r.pop('absent', None)"),
    ("set()", "v += r['n'] in S\nS.add(r['n'])"),
    ("[0]", "S[0] += r['n']\nv += S[0]"),
    ("itertools.count({a})", "v += next(S)"),
    ("[]", "heapq.heappush(S, -r['n'])\nv -= S[0]"),
    ("{{}}", "v += S.setdefault(r['n'], len(S))"),
    ("{{}}", "if r['n'] not in S:\n    S[r['n']] = r['n'] * {a}\nv += S[r['n']]"),
    ("{{}}", "if v not in S:\n    S[v] = r['n']\nv += S[v]"),
    ("[]", "operator.methodcaller('append', 1)(S)\nv += len(S)"),
]
RESULTS = {"map": "{'n': v % 13, 'tags': r['tags']}", "filter": "v % 3", "flat_map": "[r][: v % 3]"}


def generate(chance, name, kind):
    states, body = [], ["v = r['n']"]
    for number, (state, statement) in enumerate(chance.choices(STATEMENTS, k=chance.randint(1, 3))):
        variable, a = f"state_{name}_{number}", chance.randint(1, 9)
        states.append(f"{variable} = {state.format(a=a)}")
        body += statement.format(a=a).replace("S", variable).splitlines()
    form = chance.choice(["plain"] * 4 + ["async", "returns a coroutine"])
    body.append(
        f"return later({RESULTS[kind]})" if form == "returns a coroutine" else f"return {RESULTS[kind]}"
    )
    heading = f"{'async ' * (form == 'async')}def {name}(r):"
    return "\n".join([*states, heading, *(f"    {line}" for line in body), ""])


def by_n(record):
    return record["n"], len(record["tags"])


def in_python(steps, functions, records):
    def call(name, record):
        result = functions[name](record)
        return loop.run(result) if inspect.iscoroutine(result) else result

    with asyncio.Runner() as loop:
        for kind, name in steps:
            match kind:
                case "sort":
                    records = sorted(records, key=by_n)
                case "map":
                    records = [call(name, each) for each in records]
                case "filter":
                    records = [each for each in records if call(name, each)]
                case "flat_map":
                    records = [made for each in records for made in call(name, each)]
    return records


def on_adryad(steps, functions, records):
    query = ad.from_iterable(records, partitions=3)
    for kind, name in steps:
        given = {"sort": by_n, "repartition": 2}.get(kind) or functions[name]
        query = getattr(query, kind)(given)
    try:
        return query.collect()
    except ad.JobFailed as error:
        raise error.__cause__ from None


def outcome(run, steps, path, records):
    try:
        return run(steps, runpy.run_path(path, run_name="__main__"), copy.deepcopy(records))
    except ArithmeticError:
        return "raised"


@pytest.mark.parametrize("optimize", [True, False])
def test_generated_functions_give_plain_pythons_outcome(tmp_path, optimize):
    with ad.local(workers=2, optimize=optimize, quiet=True):
        for seed in range(60):
            chance = random.Random(seed)
            kinds = chance.choices([*RESULTS, "filter", "sort", "repartition"], k=4)
            steps = [(kind, f"f{place}") for place, kind in enumerate(kinds)]
            source = PRELUDE + "".join(
                generate(chance, name, kind) for kind, name in steps if kind in RESULTS
            )
            (path := tmp_path / f"functions_{seed}.py").write_text(source)
            records = [{"n": chance.randrange(13), "tags": [1] * chance.randrange(3)} for _ in range(40)]
            expected = outcome(in_python, steps, path, records)
            assert outcome(on_adryad, steps, path, records) == expected, f"{steps}\n{source}"
