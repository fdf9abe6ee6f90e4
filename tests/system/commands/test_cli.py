"""The ways to start a job, and what reaches the terminal."""

import json
from importlib.metadata import version

import pytest
from support import ADRYAD, LOCAL, PATIENCE, PYTHON, eventually, run, run_script, started, write_script

SQUARES = "print(ad.range(100).map(lambda n: n * n).sum())"
SQUARES_SAY = f"{sum(n * n for n in range(100))}\n"
COUNT_WORKERS = """
    import psutil
    ad.range(1).count()
    print(sum("adryad.vertex.worker" in str(each.cmdline()) for each in psutil.Process().children()))
"""


@pytest.mark.parametrize("command", [LOCAL, PYTHON, (*PYTHON, "-m", "adryad", "local")])
def test_a_script_without_a_main_guard_runs_once_and_owns_stdout(tmp_path, command):
    done = run_script(tmp_path, f"print(__name__)\n{SQUARES}", command=command)
    assert (done.stdout, done.stderr) == (f"__main__\n{SQUARES_SAY}", "")
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("how", ["-c", "-", "-i"])
def test_code_without_a_file(tmp_path, how):
    code = (
        "import adryad as ad\nclass Box:\n  size = 7\n\nprint(ad.range(3).map(lambda n: Box()).sum('size'))\n"
    )
    arguments = [how, code] if how == "-c" else [how]
    assert run(tmp_path, *PYTHON, *arguments, stdin=code).stdout == "21\n"


@pytest.mark.parametrize("arguments", [["--workers", "x", "-h", "--version", ""], ["--", "-a", "--", "b"]])
def test_all_that_follows_the_script_is_the_scripts(tmp_path, arguments):
    write_script(tmp_path, "import sys; print(sys.argv, ad.range(1).map(lambda _: sys.argv).first())")
    argv = ["job.py", *arguments]
    assert run(tmp_path, *LOCAL, "--quiet", *argv).stdout == f"{argv} {argv}\n"


def test_a_script_finds_its_neighbours_and_its_stdin(tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    (folder / "neighbour.py").write_text("def shout(text): return text.strip().upper()")
    script = write_script(
        folder, "import neighbour, sys; print(ad.from_iterable(sys.stdin).map(neighbour.shout).collect())"
    )
    assert run(tmp_path, *LOCAL, script, stdin="a\nb\n").stdout == "['A', 'B']\n"


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("import sys; ad.range(3).count(); sys.exit(7)", 7, ""),
        ("import sys; sys.exit('no luck')", 1, "no luck"),
        ("ad.range(3).map(lambda n: 1 / n).collect()", 1, "ZeroDivisionError"),
        ("ad.read_text('absent.txt').count()", 1, "absent.txt"),
        ("{}['key']", 1, 'job.py", line 2'),
        ("def (", 1, "SyntaxError"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
        ("raise BrokenPipeError('my socket')", 1, "my socket"),
    ],
)
def test_exit_status(tmp_path, code, status, said):
    done = run_script(tmp_path, code, status=status)
    assert said in done.stderr
    assert "/adryad/" not in done.stderr.replace("/adryad/failures/", "")
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        ([], {}, "adryad local job.py"),
        (["local", "absent.py"], {}, "absent.py"),
        (["local", "--workers", "0", "job.py"], {}, "workers"),
        (["local", "--memory", "lots", "job.py"], {}, "2GiB"),
        (["local", "--scratch", "job.py/inside", "job.py"], {}, "--scratch"),
        (["local", "--stats", "absent/stats.json", "job.py"], {}, "stats.json"),
        (["local", "job.py"], {"ADRYAD_WORKERS": "two"}, "ADRYAD_WORKERS"),
    ],
)
def test_bad_usage_stops_before_the_script_runs(tmp_path, arguments, env, said):
    write_script(tmp_path, "print('ran')")
    done = run(tmp_path, *ADRYAD, *arguments, env=env, status=2)
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_version(tmp_path):
    assert run(tmp_path, *ADRYAD, "--version").stdout == f"adryad {version('adryad')}\n"


@pytest.mark.parametrize(("command", "workers"), [((*LOCAL, "--workers", "1"), 1), (LOCAL, 3), (PYTHON, 3)])
def test_an_option_beats_its_variable(tmp_path, command, workers):
    done = run_script(tmp_path, COUNT_WORKERS, command=command, env={"ADRYAD_WORKERS": "3"})
    assert done.stdout == f"{workers}\n"


@pytest.mark.parametrize(
    ("command", "env"), [((*LOCAL, "--stats", "stats.json"), {}), (PYTHON, {"ADRYAD_STATS": "stats.json"})]
)
def test_stats_has_an_object_for_each_job(tmp_path, command, env):
    (tmp_path / "stats.json").write_text('[\n  {"vertices":7,"attempts":7}\n]\n')
    script = """
        ad.range(1000, partitions=4).count_by(lambda n: n % 3).collect()
        with ad.local(workers=1):
            ad.range(1, partitions=1).map(lambda n: 1 / n).collect()
    """
    run_script(tmp_path, script, command=command, env=env, status=1)
    counted, failed = json.loads((tmp_path / "stats.json").read_text())
    assert counted.keys() >= {"remote_bytes", "spilled_bytes", "seconds", "shuffled_bytes"}
    assert (counted["shuffles"], counted["shuffled_records"]) == (1, 4 * 3)
    assert counted["attempts"] == counted["vertices"]
    assert (failed["vertices"], failed["attempts"]) == (1, 3)


@pytest.mark.parametrize(
    "code",
    [
        "for n in ad.range(10**10): print(n)",
        "ad.range(10**12).map(print).count()",
        "import sys; print(0, flush=True); sys.stdin.read(); print(1)",
    ],
)
def test_a_closed_stdout_ends_the_script_quietly(tmp_path, code):
    with started(tmp_path, *LOCAL, "--workers", "1", write_script(tmp_path, code)) as process:
        assert process.stdout.readline() == "0\n"
        process.stdout.close()
        process.stdin.close()
        assert process.wait(PATIENCE / 6) == 141
        assert process.stderr.read() == ""
    eventually(lambda: not any((tmp_path / "scratch").iterdir()))


def test_prints_arrive_in_whole_lines_before_the_result(tmp_path):
    script = """
        import os, sys
        def chatter(n):
            print("line", n, "é" * 200)
            print("warning", n, file=sys.stderr)
        ad.range(1000).map(chatter).count()
        ad.range(1).map(lambda _: os.system("echo from a child")).count()
        ad.range(1).map(lambda _: print("unfinished", end="")).count()
        print(" done")
    """
    done = run_script(tmp_path, script)
    *lines, child, last = done.stdout.splitlines()
    assert sorted(lines) == sorted(f"line {n} {'é' * 200}" for n in range(1000))
    assert (child, last) == ("from a child", "unfinished done")
    assert sorted(done.stderr.splitlines()) == sorted(f"warning {n}" for n in range(1000))


def test_a_print_that_stdout_cannot_encode_is_not_lost(tmp_path):
    done = run_script(
        tmp_path, "ad.range(1).map(lambda _: print('é')).count()", env={"PYTHONIOENCODING": "ascii"}
    )
    assert done.stdout == "\\xe9\n"


def test_logging_goes_through_the_scripts_handlers_and_levels(tmp_path):
    script = """
        import logging
        logging.basicConfig(filename="log", level=logging.INFO, format="%(name)s %(levelname)s %(message)s")
        log = logging.getLogger("mine")
        def work(n):
            log.debug("hidden")
            log.info("saw %d", n)
            try:
                1 / n
            except ZeroDivisionError:
                logging.exception("oops")
        ad.range(2, partitions=1).map(work).count()
    """
    assert run_script(tmp_path, script).stderr == ""
    first, second, *trace, last = (tmp_path / "log").read_text().splitlines()
    assert (first, second, last) == ("mine INFO saw 0", "root ERROR oops", "mine INFO saw 1")
    assert trace[-1] == "ZeroDivisionError: division by zero"


def test_a_modules_own_handler_shows_each_record_once(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import logging\n"
        "log = logging.getLogger('chatty')\n"
        "log.addHandler(logging.StreamHandler())\n"
        "def work(n): log.warning('saw %d', n)\n"
    )
    assert run_script(tmp_path, "import chatty; ad.range(1).map(chatty.work).count()").stderr == "saw 0\n"


def test_a_filter_that_a_function_adds_to_a_logger_applies(tmp_path):
    script = """
        import logging
        def work(n):
            log = logging.getLogger("mine")
            log.warning("first")
            log.addFilter(lambda record: record.msg != "second")
            log.warning("second")
            log.warning("third")
        ad.range(1).map(work).count()
    """
    assert run_script(tmp_path, script).stderr == "first\nthird\n"


def test_handlers_that_only_one_side_has_run_once(tmp_path):
    (tmp_path / "private.py").write_text(
        "import logging\n"
        "log = logging.getLogger(__name__)\n"
        "log.addHandler(logging.StreamHandler())\n"
        "log.propagate = False\n"
    )
    (tmp_path / "late.py").write_text((tmp_path / "private.py").read_text().replace("False", "True"))
    script = """
        import logging, private
        private.log.addHandler(logging.FileHandler("log"))
        def work(n):
            import late
            private.log.warning("private")
            late.log.warning("late")
        ad.range(1).map(work).count()
    """
    assert sorted(run_script(tmp_path, script).stderr.split()) == ["late", "private"]
    assert (tmp_path / "log").read_text() == "private\n"


def test_bytes_written_to_stdout_arrive_unchanged(tmp_path):
    script = """
        import os, sys
        sys.stdout = open("out", "w")
        ad.range(1).map(lambda _: os.write(1, bytes(range(256)))).count()
    """
    run_script(tmp_path, script)
    assert (tmp_path / "out").read_bytes() == bytes(range(256))


def test_workers_follow_the_scripts_process_settings(tmp_path):
    script = """
        import locale, os, sys, warnings
        class Mine(UserWarning): pass
        def look(_):
            warnings.warn("ignored", Mine)
            try:
                warnings.warn("raised", RuntimeWarning)
            except RuntimeWarning:
                return os.umask(0o027), len(str(10**5000)), locale.setlocale(locale.LC_NUMERIC)
        os.umask(0o027)
        sys.set_int_max_str_digits(0)
        locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")
        warnings.simplefilter("ignore", Mine)
        warnings.simplefilter("error", RuntimeWarning)
        print(*ad.range(1).map(look).first())
    """
    done = run_script(tmp_path, script)
    assert (done.stdout, done.stderr) == (f"{0o027} 5001 C.UTF-8\n", "")


def test_a_script_may_use_the_decorators_of_functools(tmp_path):
    script = """
        import functools
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def flat(value):
            return [value]
        @flat.register
        def _(value: list):
            return [leaf for each in value for leaf in flat(each)]
        class Box:
            @functools.cached_property
            def size(self):
                return self.times(2)
            @functools.lru_cache(maxsize=1)
            def times(self, n):
                return 3 * n
            @functools.singledispatchmethod
            def kind(self, value):
                return "other"
            @kind.register
            def _(self, value: int):
                return "int"
        print(ad.from_iterable([80]).map(fib).collect())
        print(ad.from_iterable([[1, [2, [3]]]]).flat_map(flat).collect())
        print(ad.from_iterable([Box()]).map(lambda box: (box.size, box.kind(1), box.kind(""))).collect())
    """
    expected = ["[23416728348467685]", "[1, 2, 3]", "[(6, 'int', 'other')]"]
    assert run_script(tmp_path, script).stdout.splitlines() == expected


def test_a_registry_of_subclasses_is_as_the_script_left_it(tmp_path):
    script = """
        PARSERS = []
        class Parser:
            def __init_subclass__(cls, suffix):
                PARSERS.append((suffix, cls.title, cls))
        class Csv(Parser, suffix="csv"):
            title = "commas"
        class Tsv(Csv, suffix="tsv"):
            title = "tabs"
        def names(_):
            return [(suffix, title, kind is Tsv) for suffix, title, kind in PARSERS]
        print(ad.from_iterable([Tsv()]).map(names).first() == names(None))
    """
    assert run_script(tmp_path, script).stdout == "True\n"


@pytest.mark.parametrize("command", [LOCAL, PYTHON])
def test_a_job_runs_with_its_standard_streams_closed(tmp_path, command):
    script = write_script(tmp_path, "ad.range(3).map(lambda n: print(n) or str(n)).write_text('out')")
    run(tmp_path, "sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command, script)
    assert "".join(part.read_text() for part in sorted(tmp_path.glob("out/[!_.]*"))) == "0\n1\n2\n"


def test_stats_need_a_regular_file(tmp_path):
    script = write_script(tmp_path, SQUARES)
    assert "regular file" in run(tmp_path, *LOCAL, "--stats", "/dev/stdout", script, status=2).stderr
    assert run(tmp_path, *LOCAL, "--stats", "/dev/null", script).stderr == ""


def test_a_script_whose_name_is_not_utf8_runs_and_fails_like_any_other(tmp_path):
    name = write_script(tmp_path, "ad.range(1).map(lambda n: 1 / n).count()", "caf\udce9.py").name
    assert "ZeroDivisionError" in run(tmp_path, *LOCAL, name, status=1).stderr


def test_warnings_need_no_logging_setup(tmp_path):
    script = """
        import logging, warnings
        ad.range(1).map(lambda _: (logging.warning("logged"), warnings.warn("warned"))).count()
    """
    done = run_script(tmp_path, script)
    assert "logged" in done.stderr
    assert "UserWarning: warned" in done.stderr
    assert done.stdout == ""
