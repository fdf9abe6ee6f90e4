"""Read a run's answer, compare it, and keep plain Python's beside the inputs."""

import ast
import hashlib
import json
import os
from pathlib import Path

from catalogue import PROGRAMS


def read(workload: str, stdout: str, out: Path) -> str:
    """Return the last line printed or, for the sort, a digest of the files written."""
    if workload != "terasort":
        return stdout.strip().rpartition("\n")[2]
    digest = hashlib.sha256()
    for path in sorted(out.iterdir()) if out.is_dir() else ():
        if not path.name.startswith(("_", ".")):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    return f"sha256:{digest.hexdigest()}"


def agree(answer: str, expected: str) -> bool:
    if answer == expected:
        return True
    try:
        ours, theirs = ast.literal_eval(answer), ast.literal_eval(expected)
    except SyntaxError, ValueError:
        return False
    # Ranks are rounded to three places, and the order of a float sum can tip the last one.
    return isinstance(ours, float) and isinstance(theirs, float) and abs(ours - theirs) < 0.0015


def load(data: Path, workload: str) -> str | None:
    path = _path(data, workload)
    if not path.exists():
        return None
    saved = json.loads(path.read_text())
    return saved["answer"] if saved["code"] == _reference_code() else None


def save(data: Path, workload: str, answer: str) -> None:
    path = _path(data, workload)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps({"answer": answer, "code": _reference_code()}))
    draft.replace(path)


def _path(data: Path, workload: str) -> Path:
    return data / f"{workload}.answer.json"


def _reference_code() -> str:
    """Fingerprint the code that gives the right answers, ignoring its comments and layout."""
    names = ("common.py", "everyday.py", "on_python.py")
    trees = (ast.parse((PROGRAMS / name).read_bytes()) for name in names)
    return hashlib.sha256("".join(map(ast.unparse, trees)).encode()).hexdigest()
