"""The platform layer: what only Linux or some builds of Python can do, each with a portable way too.

`ADRYAD_PORTABLE=1` takes the portable ways everywhere, which is how they are tested.
"""

import errno
import fcntl
import glob
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

IS_PORTABLE = sys.platform != "linux" or os.environ.get("ADRYAD_PORTABLE") == "1"
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/System/")  # Their files describe the machine.
_LONGEST_SOCKET_PATH = 100  # The limit is 104 bytes on macOS.
_MACOS_OPEN_FILES = 10240  # OPEN_MAX, which holds even where the hard limit says "unlimited".


@cache
def _c_function(name: str) -> Any:
    """A function of the C library, or None if it lacks that."""
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), name, None)


def _linux_function(name: str) -> Any:
    return None if IS_PORTABLE else _c_function(name)


def load_bundled_libraries() -> None:
    """Load the C++ library that conda's Python comes with, without which `sqlite3` cannot be imported.

    A process has only the first one loaded, and wheels such as pyarrow's would load the system's older one.
    """
    if os.path.exists(bundled := f"{sys.base_prefix}/lib/libstdc++.so.6"):
        import ctypes

        with suppress(OSError):
            ctypes.CDLL(bundled)


def anonymous_file(size: int = 0) -> BinaryIO:
    """A file of zeros that has no name, so that no stranger can open it and no kill can leave it behind."""
    with ExitStack() as on_error:
        # Through the C library, since Python has `os.memfd_create` only if it was built against a new one.
        create = _linux_function("memfd_create")
        if create and (descriptor := create(b"adryad", 1)) >= 0:  # MFD_CLOEXEC
            file: BinaryIO = on_error.enter_context(open(descriptor, "r+b"))
            file.truncate(size)
        else:
            file = on_error.enter_context(tempfile.TemporaryFile())
            file.write(bytes(size))  # A full disk then shows here, and not as SIGBUS in a mapping.
            file.flush()
        on_error.pop_all()
    return file


@contextmanager
def path_to(secret: bytes) -> Iterator[str]:
    """A path that gives a small secret once, and touches no disk."""
    reader, writer = os.pipe()
    try:
        with open(writer, "wb") as file:
            file.write(secret)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)


def sync(descriptor: int) -> None:
    """Put a file's contents, or a folder's names, where a power cut leaves them."""
    if sys.platform == "darwin":
        with suppress(OSError):  # Its `fsync` stops at the drive's cache, but not every filesystem has this.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_data(descriptor: int) -> None:
    """Like `sync`, but the file's times may be lost."""
    if sys.platform == "linux" and not IS_PORTABLE:
        os.fdatasync(descriptor)
    else:
        sync(descriptor)


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shares cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def swap_paths(first: str, second: str) -> bool:
    """Exchange two paths in one step. False if this system or filesystem cannot."""
    import ctypes

    one, other, swap = os.fsencode(first), os.fsencode(second), 2  # RENAME_EXCHANGE, and RENAME_SWAP.
    if rename := _c_function("renameat2"):
        failed = rename(-100, one, -100, other, swap)  # AT_FDCWD
    elif rename := _c_function("renamex_np"):
        failed = rename(one, other, swap)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(number, os.strerror(number), second)
    return not failed


def listen_locally(near: str) -> tuple[socket.socket, Callable[[], None]]:
    """A bound Unix socket, and how to remove its name. That starts with the path `near`, if it needs one."""
    path = f"{near}.socket" if IS_PORTABLE else ""  # Linux picks a name that is in no filesystem.
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        path = f"/tmp/adryad-{os.urandom(12).hex()}.socket"

    def remove() -> None:
        with suppress(FileNotFoundError):
            os.remove(path)

    with ExitStack() as on_error:
        (listener := on_error.enter_context(socket.socket(socket.AF_UNIX))).bind(path)
        on_error.pop_all()
    return listener, remove


def keep_alive(sock: socket.socket, idle: int, interval: int, probes: int) -> None:
    """Have the kernel probe a silent peer, and end the connection if it gets no answer."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "darwin":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPALIVE, idle)
    else:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, probes)


def is_broken(pipe: int) -> bool:
    """Whether the pipe's other end has been closed."""
    (watch := select.poll()).register(pipe)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0))


def die_with(lifeline: int) -> None:
    """When this pipe closes, kill the process group that this process leads, even while the GIL is held."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux" and not IS_PORTABLE:
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if is_broken(lifeline):
            os._exit(1)  # It closed before the kernel was asked.
    else:
        # The watcher is a grandchild, so that a user's `os.wait()` does not wait for it.
        watcher = f"exec 3<&0; (trap '' HUP INT TERM; read _ <&3; kill -s KILL -- -{os.getpid()}) &"
        quiet = subprocess.DEVNULL
        subprocess.run(["/bin/sh", "-c", watcher], stdin=lifeline, stdout=quiet, stderr=quiet, check=True)


def fork_child_processes() -> None:
    """Have `multiprocessing` fork where that is safe. Its other ways look for functions in a script."""
    if not IS_PORTABLE:
        import multiprocessing

        # Only the default changes: once the method is set, a user's own `set_start_method` raises.
        vars(multiprocessing.context._default_context)["_default_context"] = multiprocessing.get_context(
            "fork"
        )


def lasting_host_name() -> str:
    """A name for this machine. A Mac's changes with its network, so there it is the hardware's UUID."""
    if sys.platform == "darwin":
        import ctypes

        found, no_timeout = ctypes.create_string_buffer(16), (ctypes.c_long * 2)()
        if _c_function("gethostuuid")(found, no_timeout):
            raise OSError(number := ctypes.get_errno(), os.strerror(number), "gethostuuid")
        return found.raw.hex()
    return os.uname().nodename


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses when only zombies are left.
        os.killpg(leader, signal.SIGKILL)


def allow_open_files(wanted: int = sys.maxsize) -> None:
    """Raise the soft limit on descriptors towards `wanted`, as far as the system lets it go."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    most = min(most, _MACOS_OPEN_FILES) if IS_PORTABLE else most
    if soft != resource.RLIM_INFINITY and soft < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def resident_bytes() -> int:
    """This process's memory. On Linux it avoids psutil, whose import is slow on a contended thread."""
    if pages := _kernel_text("/proc/self/statm").split():
        return int(pages[1]) * resource.getpagesize()
    import psutil

    return psutil.Process().memory_info().rss


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def release_free_memory() -> None:
    """Give freed memory back to the system; glibc keeps it until it is asked."""
    if trim := _linux_function("malloc_trim"):
        trim(0)


def _kernel_text(path: str | Path) -> str:
    if not IS_PORTABLE:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read(1 << 16))
    return ""


def umask() -> int:
    """The umask. `os.umask` reads only by setting, which other threads feel, so Linux is asked first."""
    if shown := _kernel_text("/proc/self/status").partition("\nUmask:")[2]:
        return int(shown.split()[0], 8)
    os.umask(mask := os.umask(0o077))
    return mask


def seconds_without_a_core() -> float:
    """How long this thread has been ready to run while others ran; 0 where the system does not say."""
    counts = _kernel_text("/proc/thread-self/schedstat").split()
    return int(counts[1]) / 1e9 if counts else 0


def cgroup_limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroups of either version and for their ancestors."""
    for line in _kernel_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents)):
                words = [word for name in files for word in _kernel_text(folder / name).split()]
                yield [int(word) for word in words if word.isdecimal()]  # "max" and "-1" mean no limit.


def gpu_count() -> int:
    return len(glob.glob("/dev/nvidia[0-9]*"))
