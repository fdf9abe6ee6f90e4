"""How much later adryad.pex starts than the installed command, on the same Python."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from environment import CHECKOUT
from racing import call, race, seconds, table

JOB = "import adryad as ad\nprint(ad.range(1000).map(lambda n: n * n).sum())\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench one_file", description=__doc__)
    parser.add_argument("--file", type=Path, help="an adryad.pex of this checkout (default: build one)")
    parser.add_argument("--repeat", type=int, default=21)
    args = parser.parse_args()
    if args.file and not args.file.is_file():
        parser.error(f"there is no file {args.file}")
    with tempfile.TemporaryDirectory(prefix="adryad-bench-") as folder:
        if not args.file:
            subprocess.run([CHECKOUT / "scripts/build", "--into", folder], stdout=sys.stderr, check=True)
        file = args.file or Path(folder, "adryad.pex")
        (job := Path(folder, "job.py")).write_text(JOB)
        output = partial(subprocess.check_output, env=os.environ | {"XDG_CACHE_HOME": folder})
        commands = {
            "Installed": [Path(sys.executable).with_name("adryad")],
            "One file": [sys.executable, file],
        }
        first, _ = call(output, [*commands["One file"], "--version"])()
        rows = []
        for name, words in {"`--version`": ["--version"], "A small job": ["local", "--quiet", job]}.items():
            runners = {title: call(output, [*command, *words]) for title, command in commands.items()}
            installed, packed = race(name, runners, args.repeat).values()
            rows.append([name, seconds(installed), seconds(packed), f"{packed - installed:+.3f} s"])
        table([f"Median of {args.repeat}", *commands, "Difference"], rows)
        print(f"The file has {file.stat().st_size / 1e6:.0f} MB, and its first run took {seconds(first)}.")


if __name__ == "__main__":
    main()
