"""What a result was measured on."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

import psutil


def describe() -> dict[str, str]:
    facts = {
        "cores": str(os.process_cpu_count()),
        "CPU": _cpu(),
        "memory": f"{psutil.virtual_memory().total / (1 << 30):.0f} GiB",
        platform.python_implementation(): platform.python_version(),
    }
    for package in ("adryad", "pyspark", "dask", "polars", "duckdb"):
        for installed in metadata.distributions(name=package):
            facts[package] = installed.version
    if java := java_version():
        facts["Java"] = java
    return facts


def java_version() -> str | None:
    """Return the version of the Java that Spark would use, if there is one."""
    home = os.environ.get("JAVA_HOME")
    found = re.search(r'version "(.+?)"', _output(f"{home}/bin/java" if home else "java", "-version"))
    return found[1] if found else None


def _cpu() -> str:
    if platform.system() == "Darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string").strip() or platform.machine()
    # On Arm, only lscpu knows the model's name.
    cpuinfo = Path("/proc/cpuinfo")
    text = _output("lscpu") + (cpuinfo.read_text() if cpuinfo.exists() else "")
    found = re.search(r"^\s*model name\s*:[ \t]*(\w.*)", text, re.IGNORECASE | re.MULTILINE)
    return f"{found[1]} ({platform.machine()})" if found else platform.machine()


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return ""
    return done.stdout + done.stderr
