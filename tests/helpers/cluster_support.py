"""A manager and daemons in processes of their own, on free loopback ports, with a token of their own."""

import json
import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from support import ADRYAD, eventually, run, started, write_script


@dataclass
class Service:
    process: subprocess.Popen
    folder: Path

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return eventually(found)


class Site(ExitStack):
    """Each service has its own folder, and none of the tests' modules on its path."""

    def __init__(self, folder, **variables):
        super().__init__()
        self.folder, self.address = folder, "127.0.0.1:0"
        self.token_file = folder / "config/adryad/token"
        self.variables = {"XDG_CONFIG_HOME": str(folder / "config"), **variables}

    def start(self, name, *command, env=None):
        (folder := self.folder / name).mkdir(exist_ok=True)
        variables = self.variables | {"PYTHONPATH": "", "ADRYAD_DATA": str(folder / "data")} | (env or {})
        with open(folder / "log", "w") as log:
            process = self.enter_context(started(folder, *command, env=variables, stderr=log))
        return Service(process, folder)

    def start_manager(self, *options):
        self.manager = self.start("manager", *ADRYAD, "manager", "--listen", self.address, *options)
        self.address = self.manager.wait_for(r"listening on ([\d.]+:\d+)")[1]
        return self.manager

    def start_daemon(self, name, *options, command=ADRYAD, env=None, joins=True):
        """Its one worker finds `name` in the variable DAEMON."""
        words = ("daemon", "--join", self.address, "--workers", 1, *options)
        daemon = self.start(name, *command, *words, env={"DAEMON": name} | (env or {}))
        if joins:
            daemon.wait_for("joined the manager")
        return daemon

    def command(self, name, *words, folder=None, env=None, status=0):
        words = (*ADRYAD, name, "--manager", self.address, *words)
        return run(folder or self.folder, *words, env=self.variables | (env or {}), status=status)

    def submit(self, folder, text, **options):
        return self.command("submit", write_script(folder, text).name, folder=folder, **options)

    def submitting(self, folder, text):
        words = (*ADRYAD, "submit", "--manager", self.address, write_script(folder, text).name)
        return started(folder, *words, env=self.variables)

    def status(self):
        return json.loads(self.command("status", "--json").stdout)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
