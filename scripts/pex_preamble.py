# `scripts/build` puts this at the top of adryad.pex's `__main__.py`, followed by a call of `start`. It keeps
# to syntax that an old Python can read. Pex only unpacks: its own ways of running hide the packages of the
# environment that runs the file, or resolve dependencies at every start.

import json
import os
import signal
import sys


def glibc() -> "tuple[int, ...]":
    """Its version, or nothing if the C library is another."""
    try:
        return tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2]))
    except (AttributeError, OSError, ValueError):
        return ()


def start(pythons: "list[str]", machine: str, oldest: "tuple[int, ...]") -> None:
    file = os.path.abspath(os.path.dirname(__file__))
    python = f"{sys.version_info[0]}.{sys.version_info[1]}" + "t" * ("t" in sys.abiflags)
    if (sys.platform, os.uname().machine) != ("linux", machine):
        sys.exit(
            f"adryad: {file} is for Linux on {machine}, and this is {os.uname().sysname} on "
            f"{os.uname().machine}. `scripts/build --machine` makes one for Linux on another processor"
        )
    if glibc() < oldest:
        sys.exit(f"adryad: this file needs glibc {oldest[0]}.{oldest[1]} or later. Here, install the wheel")
    if python not in pythons or sys.implementation.name != "cpython":
        could_be_built = sys.version_info >= (3, 14) and python not in pythons and "t" not in python
        sys.exit(
            f"adryad: this file is for CPython {', '.join(pythons)}, and {sys.executable} is "
            f"{sys.implementation.name} {python}. Name another, as in `python{pythons[-1]} {sys.argv[0]}`"
            + (f", or use `scripts/build --python {python}`" if could_be_built else "")
        )
    digest = json.loads(__loader__.get_data(os.path.join(os.path.dirname(__file__), "PEX-INFO")))["pex_hash"]
    # Machines that share a home may differ in Python, and in the file that they run.
    packages = unpacked(file, f"{digest[:16]}-{sys.implementation.cache_tag}")

    sys.path[0] = packages
    from adryad.runtime import process

    # An installed command has its folder first on the path, and a script's takes that place.
    sys.path[:1] = [] if sys.flags.safe_path else [os.path.dirname(packages)]
    process.one_file = file
    process.find_dependencies()
    from adryad.cli import main

    sys.exit(main())


def is_whole(packages: str) -> bool:
    """Cleaners of temporary folders delete the files read longest ago, and nothing ever reads this one."""
    return os.path.exists(f"{packages}/adryad/py.typed")


def unpacked(file: str, name: str) -> str:
    """The folder of the file's packages, in the first cache that is safe to run code from."""
    faults = []
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # To leave no draft.
    for cache in (
        os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "adryad"),
        os.path.join(os.environ.get("TMPDIR") or "/tmp", f"adryad-cache-{os.getuid()}"),
    ):
        try:
            if not os.path.isabs(cache):
                raise OSError("it is not an absolute path")
            if not os.path.isdir(os.path.dirname(os.path.dirname(cache))):
                raise OSError("the folder above it is missing")  # As a home that is not mounted may be.
            os.makedirs(cache, 0o700, exist_ok=True)
            if os.lstat(cache).st_uid != os.getuid() or os.stat(cache).st_mode & 0o022:
                raise OSError("other users can change it")
            if os.statvfs(cache).f_flag & os.ST_NOEXEC:
                raise OSError("its disk is mounted noexec")
            # By this name, adryad knows them for installed packages, which do not travel with a job.
            packages = os.path.join(cache, name, "site-packages")
            if not is_whole(packages):
                unpack(file, cache, packages)
            signal.signal(signal.SIGTERM, usual)
            return packages
        except OSError as error:
            faults.append(f"  {cache}: {error.strerror or error}\n")
        except KeyboardInterrupt:
            sys.exit(130)
    sys.exit(f"adryad: cannot unpack {file}\n{''.join(faults)}Set XDG_CACHE_HOME to a folder of your own")


def unpack(file: str, cache: str, packages: str) -> None:
    """The packages appear whole or not at all, however many machines start at once."""
    import subprocess
    import sysconfig
    import tempfile

    with tempfile.TemporaryDirectory(prefix="unpacking-", dir=cache) as draft:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PEX")}
        variables.update(PEX_TOOLS="1", PEX_IGNORE_RCFILES="1", PEX_ROOT=f"{draft}/pex", TMPDIR=draft)
        made = sysconfig.get_path("purelib", "venv", {"base": f"{draft}/venv"})
        for words in (
            [file, "venv", "--site-packages-copies", f"{draft}/venv"],
            ["-m", "compileall", "-q", made],
        ):
            done = subprocess.run(
                [sys.executable, "-I", *words],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            if done.returncode:
                said = done.stdout.strip() or f"unpacking ended with status {done.returncode}"
                raise OSError(said.splitlines()[-1] if "Traceback" in said else said)
        os.makedirs(os.path.dirname(packages), exist_ok=True)
        try:
            if os.path.isdir(packages) and not is_whole(packages):
                os.rename(packages, f"{draft}/damaged")
            os.rename(made, packages)
        except OSError:
            if not is_whole(packages):  # Otherwise another process was first.
                raise
