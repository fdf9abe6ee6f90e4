"""The outputs of one `ad.run` are all old or all new, and a run that resumes applies no write twice."""

# ruff: noqa: F811

import itertools
import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import pytest
from database_support import any_url, execute, mariadb, postgres, sqlite, tables, url  # noqa: F401
from postgres_server import PASSWORD
from s3_server import SECRET, bucket, s3_server  # noqa: F401
from support import PATIENCE, PYTHON, beside_manifest, files_in, started, write_script

import adryad as ad
from adryad import col

# A fork for each line of input, so that the libraries are imported once. The child runs the line's job, and
# is killed just before, or after, a database commits or a folder appears.
KILLER = """
import itertools, json, os, signal, sys
import adryad.query.api.dataset, psycopg, pymysql, sqlalchemy as sa, test_commit_together as jobs

def job(name, step, options, places):
    steps = itertools.count()

    def may_die(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def before(event, arguments):
        if event == "os.rename" and arguments[1].endswith("/commit.json"):
            may_die()
        elif event == "os.scandir" and sys._getframe(2).f_code.co_name == "publish":
            str(arguments[0]).endswith("_adryad/") or may_die()

    sys.addaudithook(before)
    sa.event.listen(sa.Engine, "commit", may_die)
    with ad.local(workers=1, **options):
        getattr(jobs, name)(*places)

for line in sys.stdin:
    if not (child := os.fork()):
        job(*json.loads(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def is_killed(tmp_path):
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with started(tmp_path, *PYTHON, write_script(tmp_path, KILLER), env=env, stderr=None) as process:

        def run(job, step, places, **options):
            print(json.dumps([job.__name__, step, options, places]), file=process.stdin, flush=True)
            status = int(process.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return status != 0

        yield run
        process.stdin.close()
        process.wait(PATIENCE)


def numbers(*values):
    return ad.from_iterable([{"n": each} for each in values], partitions=1)


def in_table(url, table="t"):
    return sorted(n for (n,) in execute(url, f"SELECT n FROM {table}"))


def in_folder(folder):
    return ad.read_jsonl(folder).map(col("n")).collect()


def logs():
    return files_in(Path(os.environ["XDG_STATE_HOME"], "adryad", "commits"))


def test_a_refused_table_leaves_every_output_old(any_url, tmp_path):
    other = f"sqlite:///{tmp_path}/other.db"
    numbers(0).write_jsonl(out := tmp_path / "out")
    numbers(0).write_sql(other, "t")
    numbers(0).write_sql(any_url, "t")
    late = "DEFERRABLE INITIALLY DEFERRED" * any_url.startswith("postgres")
    execute(any_url, f"CREATE TABLE u (n INT PRIMARY KEY {late})", "INSERT INTO u VALUES (2)")
    new = numbers(1, 2).later
    with pytest.raises(ad.DataError, match=r"(?i)unique|duplicate"):
        ad.run(
            new.write_jsonl(out, overwrite=True),
            new.write_sql(other, "t", append=True),
            new.write_sql(any_url, "t", overwrite=True),
            new.write_sql(any_url, "made"),
            new.write_sql(any_url, "u", append=True),
        )
    assert in_folder(out) == in_table(other) == in_table(any_url) == [0]
    assert (tables(any_url), tables(other), logs()) == (["t", "u"], ["t"], [])


def test_a_store_that_refuses_the_last_step(bucket, sqlite, tmp_path):
    folders = [f"{bucket.url}/a", f"{bucket.url}/b", tmp_path / "c"]
    ad.run(*(numbers(0).later.write_jsonl(each) for each in folders))
    keys, new = bucket.keys(), numbers(1).later
    bucket.server.refuses = lambda method, path: method == "PUT" and "/b/_adryad/" in path
    with pytest.raises(ad.UsageError, match="Access Denied"):
        ad.run(*(new.write_jsonl(each, overwrite=True) for each in folders))
    assert (bucket.keys(), list(map(in_folder, folders))) == (keys, [[0]] * 3)

    options = {"storage_options": {"secret": SECRET, "key": "dummy"}, "overwrite": True}
    writes = new.write_sql(sqlite, "t", append=True), new.write_jsonl(folders[1], **options)
    with pytest.raises(ad.DataError, match="Run the script again"):
        ad.run(*writes)
    assert logs() and not any(SECRET.encode() in Path(path).read_bytes() for path in logs())
    bucket.server.refuses = None
    with pytest.raises(ad.UsageError, match="cannot be finished"):
        numbers(5).write_sql(sqlite, "t", append=True)
    assert ad.read_jsonl(folders[1], storage_options=options["storage_options"]).collect() == [{"n": 1}]
    ad.run(*writes)
    assert (in_table(sqlite), len(beside_manifest(bucket.keys("b/"))), logs()) == ([1], 1, [])


def add_everywhere(*places):
    """Appends to each database, and adds one to each folder's number."""
    ad.run(
        *(
            ad.read_jsonl(each).select(n=col("n") + 1).later.write_jsonl(each, overwrite=True)
            if each.startswith(("/", "s3:"))
            else numbers(1).later.write_sql(each, "t", append=True)
            for each in places
        )
    )


@pytest.mark.parametrize("checkpoint", [False, True], ids=["alone", "checkpoint"])
def test_the_next_run_finishes_a_commit_wherever_it_was_killed(
    is_killed, sqlite, postgres, mariadb, tmp_path, checkpoint
):
    databases = [postgres, sqlite] if checkpoint else [mariadb, postgres]
    places, seen = [*databases, out := str(tmp_path / "out")], set()
    numbers(0).write_jsonl(out)
    for each in databases:
        execute(each, "CREATE TABLE t (n BIGINT)")
    for step in itertools.count():
        options = {"checkpoint": str(tmp_path / f"kept{step}")} if checkpoint else {"debug": True}
        if not is_killed(add_everywhere, step, places, **options):
            break
        seen.add(tuple(len(in_table(each)) - step for each in databases))
        stored = logs() + files_in(tmp_path / f"kept{step}" / "commits")
        assert not any(PASSWORD.encode() in Path(path).read_bytes() for path in stored)
        with ad.local(workers=1, **options):
            add_everywhere(*places)
        assert [len(in_table(each)) for each in databases] + in_folder(out) == [step + 1] * 3
        assert [tables(each) for each in databases] + logs() == [["t"], ["t"]]
    assert seen == {(0, 0), (1, 0), (1, 1)}


def test_a_reader_finishes_a_commit_to_s3_and_a_disk(is_killed, bucket, tmp_path):
    places = [bucket.url, str(tmp_path / "out")]
    ad.run(*(numbers(0).later.write_jsonl(each) for each in places))
    assert is_killed(add_everywhere, 2, places, debug=True)  # As the disk's folder is about to follow.
    assert [Path(each).read_text() for each in Path(places[1]).glob("part-*")] == ['{"n":0}\n']
    assert in_folder(places[1]) == in_folder(places[0]) == [1]
    assert all(key.startswith("part-") for key in beside_manifest(bucket.keys()))
    assert logs() == list(tmp_path.glob(".out*")) == []


@pytest.fixture
def resumed(tmp_path):
    return lambda: ad.local(workers=1, checkpoint=tmp_path / "kept")


def test_a_finished_append_is_not_repeated(any_url, resumed, capfd):
    def script(*batches):
        with resumed():
            for batch in batches:
                numbers(*batch).write_sql(any_url, "t", append=True)
        return in_table(any_url)

    assert script([1]) == [1]
    assert script([1], [1], [2]) == script([1], [1], [2]) == [1, 1, 2]
    assert "appended the same input" in capfd.readouterr().err
    assert script([3]) == [1, 1, 2, 3]
    assert "differ from" in capfd.readouterr().err
    execute(any_url, "DELETE FROM t")
    assert script([1], [2]) == [1, 2]


def test_an_append_is_repeated_only_if_its_own_rows_are_gone(any_url, resumed):
    execute(any_url, "CREATE TABLE t (n BIGINT, note TEXT)", "INSERT INTO t (n) VALUES (-1), (-2)")

    def script(*statements):
        with resumed():
            for n in (1, 2):
                for each in statements:
                    execute(any_url, each.format(n))
                ad.from_iterable([{"n": n, "note": "new"}]).write_sql(any_url, "t", append=True)
        return in_table(any_url)

    assert script() == [-2, -1, 1, 2]
    assert script("DELETE FROM t WHERE n = -1") == [-2, 1, 2]
    execute(any_url, "INSERT INTO t (n) VALUES (7), (8)")
    assert script("DELETE FROM t WHERE n = {}") == [-2, 1, 2, 7, 8]
    assert script("UPDATE t SET note = 'done'") == [-2, 1, 2, 7, 8]


@pytest.fixture
def failing(resumed):
    @contextmanager
    def run():
        with suppress(ZeroDivisionError), resumed():
            yield
            raise ZeroDivisionError

    return run


def test_new_times_and_ids_do_not_make_a_resumed_write_another(sqlite, failing, resumed):
    def append(*values):
        rows = [{"n": n, "id": uuid4().hex, "at": datetime.now(UTC)} for n in values]
        ad.from_iterable(rows).write_sql(sqlite, "log", append=True)

    def update(step):
        now, rows = datetime.now().isoformat(), ad.read_sql(sqlite, "t")
        rows.map(lambda row: {"n": row["n"] + step, "at": now}).write_sql(sqlite, "t", overwrite=True)

    execute(sqlite, "CREATE TABLE t AS SELECT 0 AS n")
    for _ in range(2):
        with failing():
            append(1, 2), update(1)
    assert (in_table(sqlite, "log"), in_table(sqlite)) == ([1, 2], [1])
    with resumed():
        append(1, 3), update(10)
    assert (in_table(sqlite, "log"), in_table(sqlite)) == ([1, 1, 2, 3], [11])
    with resumed():  # After a success there is nothing to resume.
        append(1, 3)
    assert in_table(sqlite, "log") == [1, 1, 1, 2, 3, 3]


@pytest.mark.parametrize("in_database", [False, True])
def test_an_update_through_the_script_is_not_applied_twice(sqlite, tmp_path, failing, in_database):
    place = (sqlite, "t") if in_database else (tmp_path / "out",)
    read, write = (ad.read_sql, "write_sql") if in_database else (ad.read_jsonl, "write_jsonl")
    getattr(numbers(0), write)(*place)

    def script():
        with failing():
            getattr(numbers(*(row["n"] + 1 for row in read(*place))), write)(*place, overwrite=True)
        return read(*place).collect()

    assert script() == [{"n": 1}]
    with pytest.raises(ad.UsageError, match="twice") as refusal:
        script()
    assert read(*place).collect() == [{"n": 1}]
    os.remove(str(refusal.value).rpartition(" ")[2])
    assert script() == [{"n": 2}]


def test_an_append_of_random_values_goes_by_its_input(sqlite, resumed):
    execute(sqlite, "CREATE TABLE source AS SELECT 1 AS n")

    def script():
        with resumed():
            rows = ad.read_sql(sqlite, "source").map(lambda row: row | {"id": os.urandom(8)})
            rows.write_sql(sqlite, "t", append=True)
        return in_table(sqlite)

    assert script() == script() == [1]
    execute(sqlite, "UPDATE source SET n = 2")
    assert script() == [1, 2]


def test_a_table_is_updated_in_place_once(url, resumed):
    execute(
        url, "CREATE TABLE t (n BIGINT)", "INSERT INTO t VALUES (1)", "CREATE TABLE more AS SELECT 10 AS m"
    )

    def script(factor):
        with resumed():
            rows = ad.read_sql(url, "SELECT n + m AS n FROM t, more")
            rows.map(lambda row: {"n": row["n"] * factor}).write_sql(url, "t", overwrite=True)
        return in_table(url)

    assert script(1) == script(1) == [11]
    assert script(2) == script(2) == [42]
    execute(url, "UPDATE more SET m = 8")
    assert script(2) == [100]
    execute(url, "UPDATE t SET n = 0")
    assert script(2) == [16]


def test_folders_that_feed_each_other_are_updated_once(tmp_path, resumed):
    a, b, c = (tmp_path / name for name in "abc")
    numbers(0).write_jsonl(a)

    def script(rounds, step=1):
        with resumed():
            numbers(step).write_jsonl(c)
            for _ in range(rounds):
                pairs = ad.read_jsonl(a).cross(ad.read_jsonl(c))
                pairs.map(lambda pair: {"n": pair[0]["n"] + pair[1]["n"]}).write_jsonl(b, overwrite=True)
                ad.read_jsonl(b).write_jsonl(a, overwrite=True)
        return in_folder(a)

    assert script(1) == [1]
    assert script(3) == script(3) == [3]
    assert script(1, step=10) == [13]
    numbers(100).write_jsonl(a, overwrite=True)
    assert script(1, step=10) == [110]


def test_an_update_is_applied_again_after_its_output_is_made_again(tmp_path, resumed):
    for _ in range(2):
        with resumed():
            numbers(0).write_jsonl(out := str(tmp_path / "out"))
            add_everywhere(out)
        assert in_folder(out) == [1]
