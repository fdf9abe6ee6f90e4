"""The benchmark's own virtual environment, which keeps the peers out of the developer's."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = (
    "pyspark>=4.3",
    "dask[bag,distributed]>=2027.1",
    "duckdb>=2",
    "numpy",
    "polars>=2.2",
    "psutil",
    "pyarrow",
    "scipy",
    "sqlalchemy",
    "tpchgen-cli>=4",
)


def prepare(cache: Path, *, with_adryad: bool) -> Path:
    """Bring the environment up to date, and return its interpreter."""
    venv = cache / f"venv-{sys.version_info.major}.{sys.version_info.minor}"
    python = venv / "bin" / "python"
    if not (python.exists() and (venv / "bin" / "pip").exists()):
        _run(f"creating {venv}", [sys.executable, "-m", "venv", "--clear", str(venv)])

    pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _run_if_changed(venv / "peers.stamp", " ".join(PACKAGES), "installing the peers", [*pip, *PACKAGES])
    if with_adryad:
        project = CHECKOUT / "pyproject.toml"
        if not project.exists():
            sys.exit(f"bench: cannot install adryad without {project}")
        # The path is in the stamp because several checkouts may share one cache.
        state = f"{CHECKOUT}\n{project.read_text(encoding='utf-8')}"
        _run_if_changed(venv / "adryad.stamp", state, "installing adryad", [*pip, "-e", str(CHECKOUT)])
        # pip compiled the peers, so adryad's first timed run should not pay for compiling either.
        subprocess.run([python, "-m", "compileall", "-qq", CHECKOUT / "adryad"], check=False)
    return python


def _run_if_changed(stamp: Path, state: str, doing: str, command: list[str]) -> None:
    if stamp.exists() and stamp.read_text(encoding="utf-8") == state:
        return
    stamp.unlink(missing_ok=True)
    _run(doing, command)
    stamp.write_text(state, encoding="utf-8")


def _run(doing: str, command: list[str]) -> None:
    print(f"bench: {doing}", file=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"bench: {doing} failed")
