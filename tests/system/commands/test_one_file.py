"""adryad.pex on a machine with only Python: a virtual environment without pip, and no variables."""

import importlib.util
import json
import os
import re
import shutil
import signal
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from cluster_support import Site, write_files
from support import PATIENCE, ROOT, eventually, run, started, write_script

import adryad as ad

CHECKOUT = ROOT
BUILD = (sys.executable, CHECKOUT / "scripts/build")
VERSION = f"adryad {ad.__version__}\n"
pytestmark = pytest.mark.skipif(
    not os.environ.get("CI") and not all(map(importlib.util.find_spec, ("hatchling", "pex"))),
    reason="needs hatchling and pex",
)
TOO_OLD = "raise ImportError('the copy of the machine was imported')"
JOB = """
    import json

    def look(_):
        import in_venv, on_path, msgpack, idna
        return [in_venv.NAME, on_path.NAME, msgpack.unpackb(msgpack.packb("file")), idna.NAME]

    print(json.dumps([ad.range(4).map(look).collect(), ad.range(1000).count_by(lambda n: n % 2).collect()]))
"""


class Machine:
    def __init__(self, folder, built):
        self.home, self.temporary, self.file = folder / "home", folder / "tmp", folder / "my tools/adryad.pex"
        for each in (self.home, self.temporary, self.file.parent):
            each.mkdir()
        shutil.copy(built, self.file)
        venv.create(folder / "venv", symlinks=True)
        self.python, self.cache = folder / "venv/bin/python", self.home / ".cache/adryad"
        installed = {"in_venv.py": "NAME = 'venv'", "msgpack.py": TOO_OLD, "adryad/__init__.py": TOO_OLD}
        write_files(Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"})), installed)
        on_path = {"on_path.py": "NAME = 'path'", "idna.py": "NAME = 'mine'", "adryad.py": TOO_OLD}
        self.path = write_files(folder / "path", on_path)

    def only(self, **more):
        """The start of a command that has these variables alone."""
        usual = {"PATH": self.python.parent, "HOME": self.home, "TMPDIR": self.temporary}
        variables = usual | {"PYTHONPATH": self.path, "ADRYAD_WORKERS": 1} | more
        return (shutil.which("env"), "-i", *(f"{name}={value}" for name, value in variables.items()))

    def adryad(self, **more):
        return (*self.only(**more), self.file)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    run(folder, *BUILD, "--installed", "--into", "dist", env={"PEX_ROOT": str(folder / "pex")})
    return folder / "dist"


@pytest.fixture(scope="module")
def machine(dist, tmp_path_factory):
    """Its first two runs come at once, as those of daemons that share a home do."""
    machine = Machine(folder := tmp_path_factory.mktemp("machine"), dist / "adryad.pex")
    words = (*machine.adryad(PEX_PYTHON="/nowhere"), "--version")
    with started(folder, *words) as one, started(folder, *words) as other:
        assert [each.communicate(timeout=PATIENCE) for each in (one, other)] == [(VERSION, "")] * 2
    return machine


def check_job(done):
    seen, counts = json.loads(done.stdout)
    assert seen == [["venv", "path", "file", "mine"]] * 4
    assert dict(counts) == {0: 500, 1: 500}


def test_the_build_makes_two_files_that_name_nothing_of_this_machine(dist):
    wheel = f"adryad-{ad.__version__}-py3-none-any.whl"
    assert sorted(os.listdir(dist)) == [wheel, "adryad.pex"]
    places = (CHECKOUT, dist.parent, sys.prefix, f"{Path.home()}/.cache")
    private = re.compile(b"|".join(re.escape(os.fsencode(f"{each}/")) for each in places))
    for path in dist.iterdir():
        with zipfile.ZipFile(path) as archive:
            assert "adryad/py.typed" in archive.namelist()
            assert not [name for name in archive.namelist() if name.endswith("direct_url.json")]
            assert not [name for name in archive.namelist() if private.search(archive.read(name))]
    assert (dist / "adryad.pex").read_bytes().startswith(b"#!/usr/bin/env python3\n")


def test_unpacking_leaves_one_private_folder(machine):
    assert len(os.listdir(machine.cache)) == 1
    assert machine.cache.stat().st_mode & 0o077 == 0
    assert os.listdir(machine.cache.parent) == ["adryad"]


@pytest.mark.parametrize("options", [(), ("--daemons", 2, "--workers", 2), ("--debug",)])
def test_local_jobs_import_the_packages_of_the_machine(machine, tmp_path, options):
    check_job(run(tmp_path, *machine.adryad(), "local", *options, write_script(tmp_path, JOB)))


def test_a_cluster_runs_from_the_file(machine, tmp_path):
    """The daemon starts as a launched one does, on a machine that keeps its cache elsewhere."""
    script = write_script(
        tmp_path, "from adryad.runtime.process import command; print(*command([]), sep='\\n')"
    )
    command = run(tmp_path, *machine.adryad(), "local", script).stdout.splitlines()
    assert not any(str(machine.cache) in word for word in command)
    with Site(tmp_path) as site:
        manager = site.start("manager", *machine.adryad(), "manager", "--listen", site.address)
        site.address = manager.wait_for(r"listening on ([\d.]+:\d+)")[1]
        site.start_daemon("daemon", command=(*machine.only(), *command))
        words = ("submit", "--manager", site.address, write_script(tmp_path, JOB))
        check_job(run(tmp_path, *machine.adryad(), *words))


def test_without_a_home_it_keeps_a_private_temporary_folder_in_repair(machine, tmp_path):
    cache = tmp_path / f"adryad-cache-{os.getuid()}"
    cleaned = shutil.ignore_patterns("*.py", "*.pyc", "*.so", "*.typed")
    shutil.copytree(machine.cache, cache, ignore=cleaned)
    adryad = machine.adryad(HOME=tmp_path / "no/home", TMPDIR=tmp_path)
    check_job(run(tmp_path, *adryad, "local", write_script(tmp_path, JOB)))
    assert not (tmp_path / "no").exists()
    assert os.listdir(cache) == os.listdir(machine.cache)
    cache.chmod(0o777)
    said = run(tmp_path, *machine.adryad(HOME="/dev/null", TMPDIR=tmp_path), "--version", status=1).stderr
    assert f"{cache}: other users can change it\nSet XDG_CACHE_HOME" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_first_run_leaves_nothing(machine, tmp_path, number):
    with started(tmp_path, *machine.adryad(XDG_CACHE_HOME=tmp_path), "--version") as process:
        eventually(lambda: list(tmp_path.glob("adryad/*/pex")))
        process.send_signal(number)
        assert process.communicate(timeout=PATIENCE) == ("", "")
    assert process.returncode == 128 + number
    assert os.listdir(tmp_path / "adryad") == []


@pytest.mark.parametrize(
    ("pretence", "expected"),
    [
        (
            "sys.version_info = (3, 9, 0)",
            f"is cpython 3.9. Name another, as in `python3.{sys.version_info[1]} ",
        ),
        ("sys.version_info = (3, 99, 0)", "`scripts/build --python 3.99`"),
        ("sys.abiflags = 't'", f"is cpython 3.{sys.version_info[1]}t. Name another"),
        ("os.confstr = lambda _: 'glibc 2.5'", "or later. Here, install the wheel"),
        ("os.uname = lambda: os.uname_result(['Linux', '', '', '', 'vax'])", "this is Linux on vax"),
    ],
)
def test_the_wrong_python_or_processor_is_named(machine, tmp_path, pretence, expected):
    write_files(tmp_path, {"sitecustomize.py": f"import os, sys, runpy, json; {pretence}"})
    said = run(tmp_path, *machine.adryad(PYTHONPATH=tmp_path), "--version", status=1).stderr
    assert expected in said
    assert said.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (("--python", "3.13"), 2, "from 3.14 on"),
        (("--installed", "--python", "3.15"), 2, "leave out --python"),
        (("--installed", "--into", "/dev/null/dist"), 1, "Name another folder with --into"),
    ],
)
def test_bad_options_of_the_build(tmp_path, words, status, expected):
    assert expected in run(tmp_path, *BUILD, *words, status=status).stderr
