"""Checks that an option such as `--stats` replaces only a file that adryad wrote."""

import os
import re
import stat

from adryad.errors import UsageError

_HEAD_BYTES = 1024
_OPENINGS = {
    "stats": re.compile(rb'\[\n(\]\n\Z|  \{"vertices":\d+,"attempts":)'),
    "report": re.compile(rb"<!doctype html>\n.*\n<title>adryad</title>\n<style>", re.DOTALL),
}
_EXAMPLES = {"stats": "stats.json", "report": "report.html"}


def check_replaceable(option: str, path: str) -> None:
    """The path must be free, empty, a stream, or a file that this option has written before."""
    try:
        status = os.stat(path)
        if not (stat.S_ISREG(status.st_mode) and status.st_size) and not stat.S_ISBLK(status.st_mode):
            return
        with open(path, "rb") as file:
            if _OPENINGS[option].match(file.read(_HEAD_BYTES)):
                return
    except FileNotFoundError, NotADirectoryError:
        return
    except OSError as error:
        raise UsageError(f"cannot write the {option} to {path}: {error.strerror}") from None
    raise UsageError(
        f"{path} exists, and is not adryad's {option}, so it was left as it is. Give `{option}` a file of "
        f"its own, as in `--{option} {_EXAMPLES[option]}`, or remove this one"
    )


def check_options(stats: str | None, report: str | None) -> None:
    """Before either file is touched."""
    for option, path in {"stats": stats, "report": report}.items():
        if path:
            check_replaceable(option, path)
    if stats and report and os.path.realpath(stats) == os.path.realpath(report) != os.devnull:
        raise UsageError(f"`stats` and `report` both name {stats}; give each a file of its own")
