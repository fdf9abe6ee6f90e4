"""Each script runs twice or more, in real processes. A step's calls are counted in files."""

import json
import os
import shutil
import stat
import textwrap
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import psutil
import pytest
import xxhash
from cluster_support import Site, write_files
from support import ADRYAD, LOCAL, eventually, files_in, run, started, wait_until_gone

import adryad as ad

PRELUDE = """
import asyncio, json, os, random, sys, time
import adryad as ad

HERE = os.getcwd()

def called(step, value=None):
    with open(f"{HERE}/calls.log", "a") as log:
        log.write(step + "\\n")
    return value

def stall(value, when=True):
    if when and os.path.exists(f"{HERE}/stall"):
        open(f"{HERE}/signed-{os.getpid()}-0", "a").close()
        time.sleep(120)  # Until it is killed.
    return value

def show(name, value):
    print(json.dumps([name, value]))
"""


class Job:
    def __init__(self, folder):
        self.folder, self.checkpoint = folder, folder / "kept"
        self.command, self.env, self.runs = LOCAL, {"PYTHONDONTWRITEBYTECODE": "1", "ADRYAD_SCRATCH": ""}, 0

    def write(self, text):
        (self.folder / "job.py").write_text(PRELUDE + textwrap.dedent(text))

    def edit(self, old, new, name="job.py"):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def _words(self, options, arguments=()):
        (self.folder / "calls.log").write_text("")
        self.runs += 1
        self.env["PYTHONHASHSEED"] = str(self.runs)
        return *self.command, "--checkpoint", "kept", "--stats", "stats.json", *options, "job.py", *arguments

    def run(self, *options, arguments=(), status=0):
        done = run(self.folder, *self._words(options, arguments), env=self.env, status=status)
        self.said = done.stderr
        return dict(map(json.loads, done.stdout.splitlines()))

    def kill_when_stalled(self, *options):
        (self.folder / "stall").touch()
        with started(self.folder, *self._words(options), env=self.env) as process:
            eventually(lambda: process.poll() is not None or list(self.folder.glob("signed-*")))
            assert process.poll() is None, process.stderr.read()
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        wait_until_gone([member.pid for member in family])
        for path in (self.folder / "stall", *self.folder.glob("signed-*")):
            path.unlink()

    @property
    def calls(self):
        return Counter((self.folder / "calls.log").read_text().split())

    @property
    def stats(self):
        return json.loads((self.folder / "stats.json").read_text())

    @property
    def redone(self):
        return [each["vertices"] - each["reused"] for each in self.stats]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def lines_in(folder):
    return [line for path in sorted(folder.glob("part*")) for line in path.read_text().splitlines()]


PIPELINE = """
    numbers = ad.range(400).map(lambda n: called("source", (n % 20, n))).persist()
    sums = numbers.group_by(0, value=1).reduce(lambda a, b: a + b).map(lambda pair: called("summed", pair))
    names = ad.from_iterable([(n, f"n{n}") for n in range(20)])
    joined = sums.join(names, 0).map(lambda match: called("joined", (match[1][1], match[0][1])))
    joined.sort(1).map(lambda pair: called("sorted", pair[0])).write_text("first")

    @ad.program
    async def count(inputs):
        yield called("graph", ad.context().index)

    show("graph", sorted(asyncio.run(ad.run_graph(count * 3)).records))

    def step(pairs):
        moved = pairs.map(lambda pair: called("round", ((pair[0] + 1) % 20, pair[1] + 1)))
        return moved.group_by(0, value=1).reduce(max)

    ended = ad.iterate(numbers, step, rounds=3)
    ended.sort(0).map(lambda pair: str(stall(pair[1]))).write_text("second")
    show("first", ad.read_text("first").collect())
"""


@pytest.mark.parametrize("options", [(), ("--daemons", "2")], ids=["local", "two daemons"])
def test_a_killed_script_resumes_past_all_that_it_had_finished(job, options):
    job.write(PIPELINE)
    job.kill_when_stalled(*options)
    assert job.calls.keys() == {"source", "summed", "joined", "sorted", "graph", "round"}

    answers = job.run(*options)

    assert answers == {"graph": [0, 1, 2], "first": [f"n{n}" for n in range(20)]}
    assert lines_in(job.folder / "second") == [str(383 + (key - 3) % 20) for key in range(20)]
    assert not job.calls, job.said
    assert "came from the checkpoint" in job.said


def test_a_submitted_job_resumes_and_sees_a_change_to_a_packages_data(job):
    write_files(job.folder, {"own/__init__.py": "", "own/factor.txt": "2"})
    write_files(
        job.folder,
        {"own/read.py": "def factor(): return int(open(__file__.replace('read.py', 'factor.txt')).read())"},
    )
    job.write("""
        from own.read import factor
        early = ad.range(40).map(lambda n: called("early", n)).repartition(3)
        show("sum", early.map(lambda n: n * factor()).sum())
    """)
    with Site(job.folder) as site:
        site.start_manager()
        site.start_daemon("a")
        job.command = (*ADRYAD, "submit", "--manager", site.address)
        job.env |= site.variables
        assert job.run() == job.run() == {"sum": 1560}
        assert job.redone == [0]
        job.edit("2", "3", "own/factor.txt")
        assert job.run() == {"sum": 2340}
        assert not job.calls


@pytest.mark.parametrize(
    "step",
    ["map(plain)", "map(awaited, concurrency=1)", "map_batches(lambda batch: [plain(*batch)], size=1)"],
)
def test_a_slow_step_loses_no_finished_call_even_with_other_workers(job, step):
    job.write(f"""
        def plain(n):
            time.sleep(0.004)
            return called("slow", stall(n, n == 30) * 2)

        async def awaited(n):
            await asyncio.sleep(0.004)
            ad.context().counter("calls").add(1)
            return called("slow", stall(n, n == 30) * 2)

        show("all", ad.range(40, partitions=1).{step}.collect())
        show("planned", ad.range(1000).map(lambda n: ad.context().count).max())
    """)
    job.kill_when_stalled()
    assert job.calls["slow"] == 30

    answers = job.run("--workers", "1")

    assert answers["all"] == list(range(0, 80, 2))
    assert job.calls["slow"] == 10
    assert job.run("--workers", "3") == answers
    assert job.redone == [0, 0]


def test_mending_a_late_step_keeps_the_earlier_work_with_its_counters_and_changes(job):
    job.write("""
        def slow(step):
            time.sleep(0.004)
            ad.context().counter(step).add(1)
            called(step)

        def enrich(n):
            slow("map")
            return {"n": n, "dice": random.random()}

        def judge(record):
            slow("filter")
            record["judged"] = True
            return record["n"] != 3

        def twice(record):
            slow("flat_map")
            for record["copy"] in range(2):
                yield record

        def late(record):
            return record.pop("copy"), record["judged"], record["dice"], 1 // (record["n"] - 9)

        early = ad.from_iterable([0] * 5 + [*range(5)] + [9], partitions=1)
        show("all", early.map(enrich).filter(judge).flat_map(twice).map(late).collect())
    """)
    job.run(status=1)
    job.edit('1 // (record["n"] - 9)', "0")
    job.edit("def slow", "# Lines move.\n\ndef slow")

    records = job.run()["all"]

    assert job.calls == {"flat_map": 1}  # The one that the failure cut short.
    assert [each[:2] for each in records] == [[0, True], [1, True]] * 10
    assert len({each[2] for each in records}) == 10
    assert job.stats[0]["counters"] == {"map": 11, "filter": 11, "flat_map": 10}


def test_logged_calls_are_not_taken_for_those_of_another_kind_of_step_or_record(job):
    write_files(job.folder, {"shapes.py": "class Box:\n    def size(self): return 1\n"})
    job.write("""
        from shapes import Box

        def slow(n):
            time.sleep(0.004)
            return n + 10

        def measure(box):
            time.sleep(0.004)
            return box.size()

        show("kind", ad.range(3, partitions=1).filter(slow).collect())
        show("held", ad.from_iterable([Box()]).map(measure).collect())
        show("made", ad.range(1).map(lambda _: Box()).map(measure).collect())
    """)
    job.run()
    job.edit("filter(slow)", "map(slow)")
    job.edit("return 1", "return 2", "shapes.py")
    assert job.run() == {"kind": [10, 11, 12], "held": [2], "made": [2]}


SUBJECTS = """
    import dataclasses, enum, functools, typing
    import msgspec
    import helper, installed

    CAPTURED = 1

    def inner(): return 1
    def outer(_): return inner()
    def default(_, by=1): return by

    class Model:
        def run(self): return 1

    class Colour(enum.Enum):
        RED = 0
        @classmethod
        def best(cls): return 1

    class Prompt:
        "1"

    class Row(typing.TypedDict):
        x: int

    @ad.per_worker
    def loaded():
        return int(open("model.txt").read())

    def each(name, function):
        show(name, ad.range(1).map(function).collect()[0])

    model = Model()
    each("code", lambda _: 0 + 1)
    each("helper", outer)
    each("captured", lambda _: CAPTURED)
    each("default", default)
    each("method", lambda _: model.run())
    each("enum", lambda _: Colour.best())
    each("docstring", lambda _: int(Prompt.__doc__))
    each("annotation", lambda _: 1 + (type(msgspec.convert({"x": 1}, Row)["x"]) is float))
    each("module", lambda _: helper.value())
    each("imported late", lambda _: __import__("lazy").VALUE)
    each("package", lambda _: installed.value())
    each("opened", lambda _: int(open("opened.txt").read()))
    each("listed", lambda _: len(os.listdir("listed")))
    each("variable", lambda _: int(os.environ["MAX_TOKENS"]))
    each("argument", lambda _: int(sys.argv[1]))
    show("input", ad.read_text("input.txt").map(int).sum())
    show("new file", ad.read_text("folder").count())
    show("key", ad.range(4).count_by(lambda n: n % 1).count())
    show("aggregator", ad.from_iterable([(0, 1), (0, 2)]).group_by(0, value=1).reduce(min).collect()[0][1])
    show("reader", len(ad.read_csv("table.csv", delimiter=",").collect()[0]))
    ad.from_iterable([{"a": 1}]).write_csv("out", header=False)
    show("writer", ad.read_text("out").count())
    show("many files", ad.range(80, partitions=1).map(lambda n: len(open(f"many/{n}").read())).max())
    show("per worker", ad.range(4, partitions=4).map(lambda _: loaded()).min())
    each("read on import", lambda _: __import__("eager").HOLDER.value)
"""


def test_every_kind_of_change_is_seen_and_named(job):
    package = "site-packages/installed"
    write_files(
        job.folder,
        dict.fromkeys(("opened.txt", "model.txt", "eager.txt", "input.txt", "folder/a", "listed/a"), "1")
        | {f"many/{n}": "1" for n in range(80)}
        | {
            "table.csv": "a;b\n1;2\n",
            "helper.py": "def value(): return 1",
            "lazy.py": "VALUE = 1",
            "eager.py": "class Holder: value = int(open('eager.txt').read())\nHOLDER = Holder()",
            f"{package}.py": "def value(): return 1",
            f"{package}-1.dist-info/METADATA": "Name: installed\nVersion: 1\n",
        },
    )
    job.env |= {"PYTHONPATH": str(job.folder / "site-packages"), "MAX_TOKENS": "1", "ADRYAD_WORKERS": "1"}
    job.write(SUBJECTS)
    first = job.run(arguments=["1"])
    assert set(first.values()) == {1}
    assert job.run(arguments=["1"]) == first
    assert not any(job.redone), job.said

    for old, new in {
        "0 + 1": "0 + 2",
        "inner(): return 1": "inner(): return 2",
        "CAPTURED = 1": "CAPTURED = 2",
        "by=1": "by=2",
        "(self): return 1": "(self): return 2",
        "(cls): return 1": "(cls): return 2",
        '"1"': '"2"',
        "x: int": "x: float",
        "n % 1": "n % 2",
        "value=1).reduce(min)": "value=1).reduce(max)",
        'delimiter=","': 'delimiter=";"',
        "header=False": "header=True",
    }.items():
        job.edit(old, new)
    for name in ("helper.py", "lazy.py", f"{package}.py", f"{package}-1.dist-info/METADATA"):
        job.edit("1", "2", name)
    for name in ("opened.txt", "model.txt", "eager.txt", "input.txt"):
        before = os.stat(job.folder / name)
        job.edit("1", "2", name)
        os.utime(job.folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_files(job.folder, {"folder/b": "1", "listed/b": "", "many/79": "12"})
    job.env["MAX_TOKENS"] = "2"

    assert job.run(arguments=["2"]) == dict.fromkeys(first, 2)
    for reason in (
        *("its code", "a value that it uses", "a local module", "a package's version", "an input file"),
        *("an environment variable", "the command line", "opened.txt", "the folder listed", "its plan"),
    ):
        assert f"{reason} has changed" in job.said


def test_an_unchanged_script_redoes_nothing_whatever_its_values(job):
    write_files(
        job.folder,
        {
            "rows.jsonl": '{"a": 1}\nbad\n',
            "clients.py": (
                "import threading\nimport adryad as ad\nLOCK = threading.Lock()\n"
                "@ad.per_worker\ndef client():\n    with LOCK: return 1\n"
            ),
        },
    )
    job.write("""
        import abc, collections, dataclasses, datetime, decimal, enum, functools, logging, operator
        import pathlib, re, tempfile, typing
        import numpy as np
        from clients import client

        T = typing.TypeVar("T")

        @dataclasses.dataclass(frozen=True, slots=True)
        class Point:
            x: int | None = 0
            tags: frozenset[str] = dataclasses.field(default_factory=frozenset, metadata={"a": 1})

        class Kind(enum.Flag):
            A = enum.auto()
            B = enum.auto()

        class Pair(typing.NamedTuple):
            left: str
            right: typing.Optional["Pair"] = None

        class Base(abc.ABC, typing.Generic[T]):
            @abc.abstractmethod
            def get(self) -> T: ...
            @functools.cached_property
            def cached(self): return 1

        class Node:
            def __init__(self, name): self.name, self.near = name, set()

        @functools.lru_cache
        def cached(n): return n and cached(n - 1)

        @functools.singledispatch
        def dispatched(value): return 0
        dispatched.register(str, lambda value: 1)

        @ad.per_worker
        def model(): return 1

        words = set("the quick brown fox jumps over a lazy dog".split())
        nodes = [Node(word) for word in sorted(words)]
        for node in nodes:
            node.near.update(nodes)
        loop = [1]
        loop.append({"back": loop})
        values = {
            "sets": (words, {(word, 1) for word in words}, {Point(1, frozenset(words)), Point(2)}),
            "classes": (Point(), Kind.A | Kind.B, Pair("a"), Base, collections.namedtuple("P", "a")(1)),
            "functions": (cached, dispatched, functools.partial(cached, 2), operator.itemgetter(1), np.sqrt),
            "library": (re.compile("a+"), logging.getLogger("job"), pathlib.Path("a"), decimal.Decimal(1)),
            "more": (datetime.date.min, collections.defaultdict(lambda: 1), random.Random(1), random.choice),
            "arrays": (np.arange(6).reshape(2, 3).T, np.arange(9)[::2], np.array([words], dtype=object)),
            "per worker": (model, client),
            "cycles": (loop, nodes),
        }
        for name, value in values.items():
            show(name, ad.range(1).map(lambda _: len(value) + len("a_b".split("_"))).sum())

        def through_a_file(n):
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "a").write_text("1")
                return int(pathlib.Path(folder, "a").read_text())

        show("temporary", ad.range(1).map(through_a_file).sum())
        show("records", ad.from_iterable([Point(1), Point(2)]).map(lambda point: point.x).sum())
        show("reader", ad.read_jsonl("rows.jsonl", on_error=ad.Quarantine("bad.jsonl")).count())
    """)
    answers = job.run()
    job.env["_"] = "another shell's"
    assert job.run() == answers
    assert dict(zip(answers, job.redone, strict=True)) == dict.fromkeys(answers, 0), job.said


def test_random_steps_stay_consistent_through_damage(job):
    job.write("""
        dice = ad.range(60, partitions=6).map(lambda _: called("dice", random.random()))
        held = dice.repartition(3).persist()
        show("sorted", held.sort().collect())
        show("plain", held.collect())
        show("again", dice.collect())
        show("and again", dice.collect())
    """)
    first = job.run()
    assert first["again"] != first["and again"]
    assert job.calls["dice"] == 180
    assert job.run() == first

    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        for path in sorted(files_in(job.checkpoint / "vertices"))[::3] + files_in(job.checkpoint / "calls"):
            Path(path).write_bytes(damage(Path(path).read_bytes() or b"0"))
        (job.checkpoint / "checkpoint.json").write_text('{"vers')
        answers = job.run()
        assert "its entry is damaged" in job.said
        assert answers["sorted"] == sorted(answers["plain"])
        assert len(set(answers["plain"])) == 60


def test_a_vertex_made_of_logged_calls_rests_on_the_files_that_they_read(job):
    write_files(job.folder, {"factor.txt": "2"})
    job.write("""
        def slow(n):
            time.sleep(0.004)
            return called("slow", n * int(open("factor.txt").read()))

        held = ad.range(4, partitions=1).map(slow).map(lambda n: n + 0).persist()
        show("sum", held.repartition(2).sum())
    """)
    job.run()
    job.edit("n + 0", "n + 1")
    assert (job.run(), job.calls) == ({"sum": 16}, {})
    job.edit("2", "3", "factor.txt")
    assert job.run() == {"sum": 22}


def test_a_file_on_the_web_is_read_again_once_it_has_changed(job):
    write_files(job.folder, {"web/n.txt": "1"})
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=job.folder / "web")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        job.write(f"show('n', ad.read_text('http://127.0.0.1:{server.server_port}/n.txt').map(int).sum())")
        assert job.run() == job.run() == {"n": 1}
        assert job.redone == [0]
        job.edit("1", "2", "web/n.txt")
        os.utime(job.folder / "web/n.txt", (1, 1))  # The server tells times only to the second.
        assert job.run() == {"n": 2}
        server.shutdown()


def test_a_torn_log_keeps_the_calls_before_the_tear(job):
    job.write("""
        def slow(n):
            time.sleep(0.004)
            return called("slow", n)

        show("all", ad.range(10, partitions=1).map(slow).collect())
    """)
    job.run()
    shutil.rmtree(job.checkpoint / "vertices")
    (log,) = files_in(job.checkpoint / "calls")
    os.truncate(log, os.path.getsize(log) - 5)
    assert job.run() == {"all": list(range(10))}
    assert job.calls == {"slow": 1}


def test_quarantined_records_and_counters_come_once_and_obey_the_present_keywords(job):
    job.write("""
        async def parse(n):
            await asyncio.sleep(0.002)
            ad.context().counter("parsed").add(1)
            return called("parse", 1 // (n % 10))

        parsed = ad.range(40, partitions=4).map(parse, on_error=ad.Quarantine("bad.jsonl", limit=9))
        show("count", len(parsed.repartition(2).map(stall).collect()))
    """)
    job.kill_when_stalled()
    job.edit("async def", "# Lines move.\nasync def")

    assert job.run() == {"count": 36}

    bad = [json.loads(line)["record"] for line in (job.folder / "bad.jsonl").read_text().splitlines()]
    assert (sorted(bad), job.calls, job.stats[0]["counters"]) == ([0, 10, 20, 30], {}, {"parsed": 40})
    shutil.rmtree(job.checkpoint / "vertices")
    job.run()
    assert job.stats[0]["counters"] == {"parsed": 40}
    job.edit("limit=9", "limit=3")
    job.run(status=1)
    assert "bad.jsonl" in job.said
    job.edit("limit=3", "limit=9), retries=ad.Retry(1, backoff=0")
    job.run()
    assert job.stats[0]["counters"] == {"parsed": 44}


def test_the_folder_is_private_and_serves_one_run_at_a_time(job):
    job.write("show('sum', ad.range(3).sum())")
    job.checkpoint.mkdir(0o755)
    with ad.local(workers=1, checkpoint=job.checkpoint):
        job.run(status=2)
    assert "another run is using the checkpoint" in job.said
    assert stat.S_IMODE(job.checkpoint.stat().st_mode) == 0o700
    assert job.run() == {"sum": 3}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"thesis.tex": "mine"}, "holds other files"),
        ({"checkpoint.json": '{"epoch": 3}', "weights": ""}, "holds other files"),
        ({"checkpoint.json": '{"epoch": 3}'}, "holds other files"),
        ({"checkpoint.json": '{"version": 1, "name": "my model"}'}, "holds other files"),
        ({"checkpoint.json": '{"version": 2}'}, "version 2; upgrade adryad"),
    ],
)
def test_a_folder_that_is_not_for_this_version_is_left_alone(tmp_path, files, message):
    write_files(tmp_path, files)
    with pytest.raises(ad.UsageError, match=message), ad.local(workers=1, checkpoint=tmp_path):
        ad.range(1).count()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_the_layout_of_version_1(job):
    """Fingerprints vary with Python, so no stored entry could be reused here. What frames them is pinned."""
    job.write("show('all', ad.range(1).map(lambda n: time.sleep(0.004)).collect())")
    job.run()
    manifest = json.loads((job.checkpoint / "checkpoint.json").read_text())
    assert (manifest["version"], manifest.keys()) == (1, {"version", "name", "planned_for"})
    (entry,) = job.checkpoint.glob("vertices/*/*/entry")
    checksum, body = entry.read_bytes()[:8], entry.read_bytes()[8:]
    assert checksum == xxhash.xxh3_64_digest(body)
    kept = msgspec.msgpack.decode(body)
    assert kept.keys() == {"prints", "opened", "report", "parts", "drafts"}
    assert kept["parts"] == [xxhash.xxh3_64_intdigest(entry.with_name("0").read_bytes())]
    assert len(list(job.checkpoint.glob("calls/*/*/*"))) == 1
