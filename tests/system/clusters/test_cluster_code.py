"""What travels from the script to daemons that have none of its modules, and what must be there already."""

import os
import socket

import pytest
from cluster_support import Site, write_files
from support import files_in


def installed(folder, **versions):
    for name, version in versions.items():
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = {f"{name}.py": f"VERSION = '{version}'", f"{name}-{version}.dist-info/METADATA": metadata}
        write_files(folder / "site-packages", files)
    return {"PYTHONPATH": str(folder / "site-packages")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(folder := tmp_path_factory.mktemp("site")) as site:
        site.start_manager()
        variables = installed(folder, library="1.0") | {"COLOUR": "the daemon's", "TMPDIR": str(folder)}
        site.daemon = site.start_daemon("a", env=variables)
        yield site


def test_modules_packages_their_data_and_their_classes_travel(site, tmp_path):
    files = {
        "shapes.py": "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int",
        "lazy.py": "def value():\n    import lazier\n    return lazier.VALUE",
        "lazier.py": "VALUE = 'lazy'",
        "pkg/__init__.py": "",
        "pkg/inner/__init__.py": "",
        "pkg/inner/deep.py": "from .. import sibling\nVALUE = sibling.VALUE",
        "pkg/sibling.py": "VALUE = 'relative'",
        "pkg/words.txt": "data",
        "pkg/word-lists/en/words.txt": "deep data",
        "space/part/leaf.py": "VALUE = 'namespace'",
        "unused.py": "",
        "space/input.csv": "",
    }
    script = """
        import dataclasses, importlib.resources, os, sys
        from shapes import Point
        @dataclasses.dataclass
        class Own:
            point: Point
        def look(record):
            import lazy, pkg.inner.deep
            from space.part import leaf
            data = [
                importlib.resources.files("pkg").joinpath(name).read_text()
                for name in ("words.txt", "word-lists/en/words.txt")
            ]
            assert not any(entry.startswith(os.getcwd()) for entry in sys.path)
            return record, lazy.value(), pkg.inner.deep.VALUE, leaf.VALUE, *data
        record, *rest = ad.range(1).map(lambda n: Own(Point(n))).repartition(2).map(look).first()
        print(record == Own(Point(0)), rest)
    """
    write_files(tmp_path, files)
    (tmp_path / "pkg/again").symlink_to(tmp_path / "pkg")
    done = site.submit(tmp_path, script)
    assert done.stdout == "True ['lazy', 'relative', 'namespace', 'data', 'deep data']\n"
    sent = [os.path.basename(path) for path in files_in(site.daemon.folder / "scratch")]
    assert sent.count("sibling.py") == 1 and not {"unused.py", "input.csv"} & set(sent)


def test_two_jobs_at_once_each_keep_their_own_version_of_a_module(site, tmp_path):
    script = """
        import sys, helper
        def read(_):
            import helper as again
            return helper.version(), again.version()
        for _ in sys.stdin:
            print(*set(ad.range(8, partitions=8).map(read).collect()), flush=True)
    """
    one, two = (write_files(tmp_path / n, {"helper.py": f"def version():\n    return {n}"}) for n in "12")
    with site.submitting(one, script) as first, site.submitting(two, script) as second:
        for _ in range(3):
            for job in (first, second):
                print(file=job.stdin, flush=True)
            assert (first.stdout.readline(), second.stdout.readline()) == ("(1, 1)\n", "(2, 2)\n")


def test_modules_are_sent_once_and_again_when_they_change(site, tmp_path):
    script = """
        import pathlib, helper
        from adryad.wire import encoding
        archives, encode = [], encoding.encode
        encoding.encode = lambda message: archives.append(getattr(message, "archive", b"")) or encode(message)
        def ask():
            return ad.range(1).map(lambda _: helper.edition()).first()
        first, second = ask(), ask()
        print(first == second, sum(map(bool, archives)))
        pathlib.Path("helper.py").write_text("def edition():\\n    return 'edited'")
        print(ask(), sum(map(bool, archives)))
    """
    write_files(
        tmp_path, {"helper.py": "import os\ndef edition():\n    return os.stat(__file__).st_ctime_ns"}
    )
    assert site.submit(tmp_path, script).stdout == "True 1\nedited 2\n"


def test_a_missing_package_is_reported_before_work_starts(site, tmp_path):
    write_files(tmp_path, {"helper.py": "import absent\ndef work(n):\n    return n"})
    script = "import helper\nad.range(1).map(print).repartition(2).map(helper.work).count()"
    done = site.submit(tmp_path, script, env=installed(tmp_path, absent="3.2"), status=1)
    assert f"{socket.gethostname()} (127.0.0.1:" in done.stderr and "lacks absent 3.2" in done.stderr
    assert not done.stdout


def test_another_version_of_a_package_is_reported_and_an_unused_or_optional_one_is_not(site, tmp_path):
    script = """
        import library, absent
        def version(_):
            try:
                import absent
            except ImportError:
                return library.VERSION
        print(ad.range(1).map(version).first())
    """
    done = site.submit(tmp_path, script, env=installed(tmp_path, library="2.0", absent="1"))
    assert done.stdout == "1.0\n"
    assert done.stderr.endswith("has library 1.0, and the script has 2.0\n")
    assert socket.gethostname() in done.stderr and "absent" not in done.stderr


def test_variables_travel_for_one_job_except_those_of_the_machine(site, tmp_path):
    script = """
        import os
        def look():
            print(ad.from_iterable(["COLOUR", "TMPDIR", "DAEMON"]).map(os.getenv).collect())
        look()
        del os.environ["COLOUR"]
        look()
    """
    done = site.submit(tmp_path, script, env={"COLOUR": "the script's", "TMPDIR": str(tmp_path)})
    expected = [[colour, str(site.folder), "a"] for colour in ("the script's", "the daemon's")]
    assert done.stdout.splitlines() == list(map(str, expected))


def test_what_did_not_travel_is_explained_when_it_is_missed(site, tmp_path):
    reader = "import pathlib\ndef read(_):\n    return pathlib.Path(__file__).with_name('model').read_text()"
    write_files(tmp_path, {"pkg/__init__.py": reader, "pkg/model": "x" * (2 << 20)})
    done = site.submit(tmp_path, "import pkg\nad.range(1).map(pkg.read).count()", status=1)
    assert "data files of up to 1 MiB" in done.stderr
    script = """
        import importlib
        for work in (open, importlib.import_module):
            try:
                ad.from_iterable(["plugin"]).map(work).count()
            except ad.JobFailed as error:
                print(error)
    """
    said = site.submit(write_files(tmp_path, {"plugin.py": ""}), script).stdout
    assert "must find the same files" in said and "import it in the script" in said


def test_a_module_travels_after_its_folder_has_left_the_path_and_shows_in_tracebacks(site, tmp_path):
    write_files(tmp_path, {"extra/pkg/__init__.py": "def invert(n):\n    return 1 / n"})
    script = """
        import sys
        sys.path.append("extra")
        import pkg
        print(ad.range(1, 2).map(pkg.invert).first())
        sys.path.pop()
        ad.range(1).map(pkg.invert).first()
    """
    done = site.submit(tmp_path, script, status=1)
    assert done.stdout == "1.0\n"
    assert 'File "pkg/__init__.py", line 2, in invert\n    return 1 / n' in done.stderr
