"""A manager, daemons and scripts as real processes, with all their files in one folder."""

import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from faults.network import Loopback

Process = subprocess.Popen[bytes]

MANAGER, CLIENT = "manager", "client"
ADRYAD = (sys.executable, "-m", "adryad")
_DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")


def wait_for[T](condition: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.01)
    return found


class Cluster:
    """Each process has a name, which is also that of its host, its log and a daemon's rack."""

    def __init__(self, folder: Path, network: Loopback | None = None, patience: float = 10) -> None:
        self.folder, self.network = folder, network or Loopback()
        self.address = f"{self.network.address(MANAGER)}:0"
        self.processes: dict[str, Process] = {}  # The latest of each name.
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("ADRYAD_")}
        self.variables |= {
            "ADRYAD_TOKEN": secrets.token_urlsafe(),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_DATA_HOME": str(folder / "data"),
        }
        self._patience = patience
        self._started: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        helpers = [each for process in self._started for each in descendants(process)]
        for process in self._started:
            process.kill()
        for process in self._started:
            process.wait()
        # Workers end with their daemon, and its janitor once it has emptied the scratch folder.
        for helper in helpers:
            with suppress(psutil.Error):
                helper.resume()
        wait_for(lambda: not any(map(_is_alive, helpers)), "the daemons' own processes to end")

    def start(self, name: str, *words: object, variables: Mapping[str, str] | None = None) -> Process:
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(
                [*self.network.inside(name), *_DIE_WITH_PARENT, *ADRYAD, *map(str, words)],
                cwd=self.folder,
                env={**self.variables, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        self.processes[name] = process
        return process

    def start_manager(self, *, state: bool = True) -> None:
        """The first takes any free port, and later ones take the same."""
        options = ["--state", self.folder / "state"] if state else []
        self.start(MANAGER, "manager", "--listen", self.address, "--patience", self._patience, *options)
        if self.address.endswith(":0"):
            said = wait_for(lambda: re.search(r"listening on ([\d.]+:\d+)", self.log(MANAGER)), "the manager")
            self.address = said[1]

    def start_daemon(self, name: str, workers: int = 1, *options: object, **variables: str) -> None:
        folders = "--scratch", self.scratch(name), "--data", self.folder / "data" / name
        words = "--join", self.address, "--rack", name, "--workers", workers, *folders, *options
        self.start(name, "daemon", *words, variables=variables)

    def wait_until_joined(self, *names: str) -> None:
        wait_for(lambda: all("joined the manager" in self.log(name) for name in names), "the daemons to join")

    def submit(self, *words: object) -> Process:
        return self.start(CLIENT, "submit", "--manager", self.address, *words)

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def scratch(self, name: str) -> Path:
        return self.folder / "scratch" / name

    def channel_files(self, name: str = "*", pattern: str = "*") -> list[Path]:
        while True:
            with suppress(FileNotFoundError):  # A dead daemon's folder may go while it is listed.
                found = self.folder.glob(f"scratch/{name}/*/{pattern}")
                return sorted(path for path in found if path.is_file())


def descendants(process: Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        if process.poll() is None:
            return psutil.Process(process.pid).children(recursive=True)
    return []


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
