"""A failure's message, `adryad replay`, `--debug`, and a stuck vertex's stack."""

import json
import os
import re
import shutil
import stat
import zipfile
from pathlib import Path

import msgspec
import pytest
from cluster_support import Site, write_files
from support import ADRYAD, LOCAL, PYTHON, eventually, files_in, run, run_script, write_script
from terminals import in_terminal

import adryad as ad
from adryad.client import evidence

REPLAY = (*ADRYAD, "replay")


@pytest.fixture
def lines(tmp_path):
    """Line 70 is not a number."""
    (tmp_path / "in.txt").write_text("".join(f"{'bad' if n == 70 else n}\n" for n in range(1, 101)))
    return ad.read_text(tmp_path / "in.txt")


def message_of(work):
    with pytest.raises(ad.JobFailed) as caught:
        work.collect() if isinstance(work, ad.Dataset) else work()
    return str(caught.value)


def saved_in(message):
    return re.search(r"adryad replay --pdb (\S+)", message)[1]


def rebinding(line):
    line += "0"
    return int(line)


def generating(line):
    yield "first"
    line += "0"
    yield int(line)


async def awaiting(line):
    return int(line)


async def streaming(line):
    yield int(line)


STEPS = {
    "map(rebinding": lambda lines: lines.map(rebinding),
    "map(int": lambda lines: lines.filter(lambda line: line != "3").map(int),
    "filter(rebinding": lambda lines: lines.filter(rebinding),
    "flat_map(generating": lambda lines: lines.flat_map(generating),
    "flat_map(generating ": lambda lines: lines.flat_map(generating).map(str),
    "flat_map(<lambda>": lambda lines: lines.flat_map(lambda line: (int(each) for each in line)),
    "flat_map(<lambda> ": lambda lines: lines.flat_map(lambda line: map(int, ["1", line])).map(str),
    "flat_map(<": lambda lines: lines.flat_map(lambda line: generating(f"1{line}")),
    "count_by(rebinding": lambda lines: lines.count_by(rebinding),
    "count_by(int": lambda lines: lines.map(str).count_by(int),
    "group_by(rebinding": lambda lines: lines.group_by(rebinding).reduce(max),
    "rebinding": lambda lines: lines.sort(rebinding),
    "map(awaiting": lambda lines: lines.map(awaiting),
    "flat_map(streaming": lambda lines: lines.flat_map(streaming),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_failure_names_the_step_the_host_the_record_and_its_line(lines, tmp_path, step):
    first, *middle, record, source, replay = message_of(STEPS[step](lines)).splitlines()
    assert step in first
    assert first.endswith(f"failed after 3 attempts, the last on {os.uname().nodename}:")
    assert middle[-1].startswith("ValueError: invalid literal")
    assert all(__file__ in line for line in middle if line.startswith("  File"))
    assert (record, source) == ("The record was 'bad'", f"It came from {tmp_path}/in.txt, line 70")
    assert os.path.isfile(saved_in(replay))


def test_a_step_that_is_not_given_one_record_names_none(lines):
    for query in (
        lines.map_batches(lambda batch: [int(each) for each in batch]),
        lines.map(str).apply_partitions(lambda records: map(int, records)).count_by(str),
        lines.group_by(lambda _: 0).reduce(lambda total, line: int(total) + int(line)),
    ):
        assert "The record was" not in message_of(query)


def test_a_line_is_right_or_absent(tmp_path):
    def source_of(query):
        return re.findall(r"It came from .*/(.*)", message_of(query))

    def reversed_in_place(batch):
        batch.reverse()
        return batch

    write_files(
        tmp_path,
        {
            "letters": "1\nx2\n3\nx\n",
            "words": "11\nbad\n33\n44\n",
            "rows.csv": 'note,n\n"two\nlines",1\nplain,0\n',
            "rows.jsonl": '{"n": 1}\n\n{"n": 0}\n',
            "parts/a": "1\n2\n",
            "parts/b": "3\nbad\n",
            "long": "".join(f"{'bad' if n == 190_000 else n}\n" for n in range(1, 200_001)),
        },
    )
    initials = ad.read_text(tmp_path / "letters").map(lambda line: line[0])
    assert source_of(initials.count_by(int)) in ([], ["letters, line 2"])
    turned = ad.read_text(tmp_path / "words").map_batches(reversed_in_place)
    assert source_of(turned.map(int)) in ([], ["words, line 2"])
    assert source_of(ad.read_csv(tmp_path / "rows.csv").map(lambda row: 1 / int(row["n"]))) == [
        "rows.csv, line 4"
    ]
    assert source_of(ad.read_jsonl(tmp_path / "rows.jsonl").map(lambda row: 1 / row["n"])) == [
        "rows.jsonl, line 3"
    ]
    assert source_of(ad.read_text(tmp_path / "parts").map(int)) == ["b, line 2"]
    assert source_of(ad.read_text(tmp_path / "long").map(int)) == ["long, line 190000"]


def ping(record):
    return pong(record)


def pong(record):
    return ping(record)


def chained(record, depth=8):
    try:
        return chained(record, depth - 1) if depth else json.loads("{")
    except Exception as error:
        raise LookupError("again\n" * 500) from error


async def verbose(record):
    raise LookupError("x" * 100_000 + "\nmore" * 500)


def grouped(record):
    raise ExceptionGroup("many", [ValueError(n) for n in range(40)])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (ping, "RecursionError"),
        (chained, "LookupError: again"),
        (verbose, "LookupError: xxx"),
        (grouped, "ExceptionGroup: many"),
        (lambda record: re.compile("(" * 30), "missing )"),
        (os.environ.__getitem__, "TypeError"),
    ],
)
def test_a_failure_fits_a_screen(function, error):
    message = message_of(ad.from_iterable([{n: ["long\n" * 999] * 99 for n in range(99)}]).map(function))
    assert len(message.splitlines()) < 25  # The command adds one.
    assert len(message) < 4000
    assert error in message
    assert message.count("The record was {0: ['long") == 1


def test_a_long_message_without_a_traceback_fits_too():
    assert len(message_of(ad.from_iterable(["x\n" * 500]).map(__import__)).splitlines()) < 25


def unless_mended(record):
    if not os.path.exists("mended"):
        raise LookupError(f"broken at {record}")
    return record


async def awaiting_repair(record):
    return unless_mended(record)


def test_a_shuffled_join_and_an_async_step_are_replayed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left, right = (ad.range(n, partitions=2).map(lambda n: (n % 5, n)) for n in (50, 20))
    message = message_of(left.join(right, 0).count_by(0).map(awaiting_repair, timeout=30))
    joined = message_of(left.join(right, 0).map(unless_mended))
    for each in (message, joined):
        assert (
            re.search("LookupError: .*", each)[0] in run(tmp_path, *REPLAY, saved_in(each), status=1).stderr
        )
    (tmp_path / "mended").touch()
    said = run(tmp_path, *REPLAY, "--profile", saved_in(message)).stderr
    assert "finished this time" in said
    assert "tottime" in said


def test_a_replayed_writer_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = ad.range(5, partitions=1).map(unless_mended)
    with ad.local(workers=1, data=tmp_path / "data"):
        messages = [
            message_of(lambda: records.write_jsonl(tmp_path / "out")),
            message_of(lambda: records.write_table(tmp_path / "table", replicas=1)),
        ]
    (tmp_path / "mended").touch()
    before = files_in(tmp_path)
    for message in messages:
        run(tmp_path, *REPLAY, saved_in(message), env={"ADRYAD_DATA": str(tmp_path / "data")})
    assert files_in(tmp_path) == before


@ad.program
async def numbers(inputs):
    yield 7


@ad.program
async def picky(inputs):
    async for record in inputs:
        yield unless_mended(record)


async def test_a_graphs_vertex_is_replayed_unless_it_read_a_pipe(tmp_path):
    with pytest.raises(ad.JobFailed, match="cannot be replayed, as it read a pipe"):
        await ad.run_graph(numbers.via("tcp") | picky)
    with pytest.raises(ad.JobFailed) as caught:
        await ad.run_graph((numbers * 2).via("file") >> picky)
    from_a_pipe = 'cat "$1" | "$0" replay /dev/stdin'
    said = run(tmp_path, "sh", "-c", from_a_pipe, *ADRYAD, saved_in(str(caught.value)), status=1).stderr
    assert "LookupError: broken at 7" in said


@pytest.mark.parametrize("options", [(), ("--daemons", 2)], ids=["local", "daemons"])
def test_replay_needs_neither_the_script_nor_its_modules(tmp_path, options):
    project = write_files(
        tmp_path / "project", {"rules.py": "def check(pair):\n    return 1 / (pair[1] - 4)\n"}
    )
    text = "import rules\nad.range(12, partitions=3).count_by(lambda n: n % 3).map(rules.check).collect()"
    said = run_script(project, text, command=(*LOCAL, *options), status=1).stderr
    assert len(said.splitlines()) <= 25
    shutil.rmtree(project)
    typed = "p 'given', pair[1]\nq\n"
    done = run(tmp_path, *REPLAY, "--pdb", saved_in(said), stdin=typed, status=1)
    assert "('given', 4)" in done.stdout
    assert "return 1 / (pair[1] - 4)" in done.stderr


def test_a_file_that_cannot_be_replayed_is_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    for name, contents in {"list": [1], "later": {"version": 99, "made_by": "adryad 9"}}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("contents", msgspec.msgpack.encode(contents))
    for name, why in {
        "text": "not a saved",
        "list": "not a saved",
        "later": "format 99",
        "": "directory",
    }.items():
        with pytest.raises(ad.UsageError, match=why):
            evidence.unpack(str(tmp_path / name), str(tmp_path))
    assert "only the latest 10" in run(tmp_path, *REPLAY, "absent", status=2).stderr


def test_saved_failures_are_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(evidence, "MOST_FILES", 2)
    saved = [Path(saved_in(message_of(ad.from_iterable("x").map(int)))) for _ in range(3)]
    folder = saved[0].parent
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, saved[-1])] == [0o700, 0o600]
    monkeypatch.setattr(evidence, "MOST_BYTES", saved[-1].stat().st_size + (1 << 20))
    large = ad.range(4).map(lambda _: os.urandom(1 << 20)).hash_partition(len, 2).map(int)
    assert "It was not saved for replay: its code and input are over" in message_of(large)
    assert set(folder.iterdir()) == set(saved[1:])


def test_debug_runs_all_in_one_process_where_a_breakpoint_works(tmp_path):
    text = """
        import asyncio, dataclasses, os

        @dataclasses.dataclass(frozen=True)
        class Word:
            text: str
            def scaled(self):
                return len(self.text) * SCALE

        def look(word):
            if word.text == "c":
                breakpoint()
            return os.getpid()

        @ad.program
        async def same(inputs):
            yield 1 + sum([each async for each in inputs])

        SCALE = 1
        words = ad.from_iterable(map(Word, ["a", "bb", "a", "c"]), partitions=3)
        assert set(words.map(look).collect()) == {os.getpid()}
        assert dict(words.count_by().collect()) == {Word("a"): 2, Word("bb"): 1, Word("c"): 1}
        assert words.map(Word.scaled).sort().collect() == [1, 1, 1, 2]
        assert asyncio.run(ad.run_graph((same * 2).via("tcp") >> same)).records == [3]
        SCALE = 10
        assert Word("a").scaled() == 10
        """
    done = run_script(tmp_path, text, command=(*LOCAL, "--debug"), stdin="p word\nc\n")
    assert "Word(text='c')" in done.stdout


def test_debug_is_also_an_option_of_local(tmp_path):
    text = """
        import os
        with ad.local(debug=True):
            assert ad.range(3).map(lambda _: os.getpid()).distinct().collect() == [os.getpid()]
            assert sorted(ad.from_iterable("abab", partitions=2).count_by().collect()) == [("a", 2), ("b", 2)]
        assert ad.range(1).map(lambda _: os.getpid()).first() != os.getpid()
        with ad.local(debug=True):
            ad.read_text("job.py").map(int).collect()
        """
    said = run_script(tmp_path, text, command=PYTHON, status=1).stderr
    assert f"It came from {tmp_path}/job.py, line 1" in said


def test_debug_opens_the_debugger_in_the_users_frame_on_a_terminal(tmp_path):
    text = """
        import json
        def parse(line):
            return json.loads(line)
        try:
            ad.from_iterable(["1", "{"]).map(parse).collect()
        except ad.JobFailed:
            ad.range(1).map(lambda n: [breakpoint(), parse("1")]).collect()
        """
    with in_terminal(tmp_path, *LOCAL, "--debug", write_script(tmp_path, text).name, height=80) as terminal:
        terminal.wait_for(r"^> .*job.py\(\d+\)parse\(\)\n.*\n\(Pdb\)")
        terminal.type("p line * 3\nc\n")
        terminal.wait_for(r"'\{\{\{'(.|\n)*\n> (.|\n)*\(Pdb\)")
        terminal.type("q\n")
        terminal.wait_for("Quit anyway")
        terminal.type("y\n")
        assert "Quit anyway" in terminal.finish(1)[-1]


@pytest.mark.parametrize("action", ["list(stopping)", "asyncio.run(ad.together(stopping.later.count()))"])
def test_quitting_the_debugger_ends_the_script_quietly(tmp_path, action):
    text = f"""
        import asyncio
        stopping = ad.range(3).map(lambda n: [breakpoint(), n])
        try:
            {action}
        except Exception:
            print("caught")
        finally:
            print("tidied")
        """
    done = run_script(tmp_path, text, command=(*LOCAL, "--debug"), stdin="q\ny\n", status=1)
    assert not done.stderr and done.stdout.endswith("[y/n] tidied\n")


def test_quitting_the_debugger_ends_a_replay_quietly(tmp_path):
    saved = saved_in(message_of(ad.range(1).map(lambda n: [breakpoint(), 1 / n])))
    assert "failed" not in run(tmp_path, *REPLAY, saved, stdin="q\ny\n", status=1).stderr


def test_status_says_what_a_job_waits_for_and_where_it_is_stuck(tmp_path):
    text = """
        import ctypes, pathlib
        def stuck(n):
            pathlib.Path(MARK).touch()
            while True:
                ctypes.PyDLL(None).sleep(600)  # With the GIL held.
        MARK = str(pathlib.Path("stuck").absolute())
        ad.range(1).map(stuck).collect()
        """
    with Site(tmp_path) as site:
        site.start_manager()
        daemon = site.start_daemon("a")
        with site.submitting(tmp_path, text):
            eventually((tmp_path / "stuck").exists)
            (job,) = site.status()["jobs"]
            stack = site.command("status", "--stack", job["job"][:6]).stdout
            assert re.search(r'map\(stuck.*:\n  File ".*job.py", line 7 in stuck', stack)
            daemon.process.kill()
            eventually(lambda: "waiting for a daemon to join" in site.command("status").stdout)
