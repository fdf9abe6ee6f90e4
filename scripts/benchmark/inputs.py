"""The cache of generated inputs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from catalogue import WORKLOADS

VERSION = 1


def prepare(cache: Path, workload: str, scale: float, seed: int) -> Path:
    """Make the workload's inputs if they are missing, and return the folder that holds them."""
    data = cache / f"data-v{VERSION}" / f"scale-{scale:.12g}-seed-{seed}"
    data.mkdir(parents=True, exist_ok=True)
    for name in WORKLOADS[workload]:
        if not (data / name).exists():
            _generate(data / name, scale, seed)
    return data


def warm(data: Path, workload: str) -> None:
    """Read the inputs into the page cache, so that no engine pays for the disk on behalf of the rest."""
    for name in WORKLOADS[workload]:
        for path in (data / name).iterdir():
            warm_file(path)


def warm_file(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _generate(folder: Path, scale: float, seed: int) -> None:
    print(f"bench: generating {folder}", file=sys.stderr)
    maker = Path(__file__).with_name("make_data.py")
    # The rename comes last, so an interrupted run leaves no input that looks complete.
    with tempfile.TemporaryDirectory(prefix=".making-", dir=folder.parent) as staging:
        draft = Path(staging, folder.name)
        command = [sys.executable, str(maker), folder.name, str(draft), str(scale), str(seed)]
        if subprocess.run(command, check=False).returncode:
            sys.exit(f"bench: generating {folder} failed")
        os.sync()  # Otherwise the write-back would overlap the first timed run.
        draft.rename(folder)
