"""However the script ends, it leaves no process and no scratch."""

import fcntl
import os
import signal
import struct
import termios

import psutil
import pytest
from support import (
    LOCAL,
    PYTHON,
    eventually,
    run_script,
    started,
    wait_for_workers,
    wait_until_gone,
    write_script,
)

PROMISED_SECONDS = 5

STUBBORN = """
    import ctypes, signal, subprocess, support
    def stubborn(_):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGIO):
            signal.signal(number, signal.SIG_IGN)
        subprocess.Popen(["sleep", "100"])
        support.sign(".")
        ctypes.PyDLL(None).sleep(100)  # Holds the GIL.
    try:
        ad.range(2).map(stubborn).count()
    finally:
        print("unwound")
"""


def family_of(process):
    return [process.pid, *(each.pid for each in psutil.Process(process.pid).children(recursive=True))]


@pytest.mark.parametrize(
    ("command", "number", "status", "printed"),
    [
        (LOCAL, signal.SIGINT, 130, "unwound\n"),
        (LOCAL, signal.SIGTERM, 143, "unwound\n"),
        (LOCAL, signal.SIGKILL, -9, ""),
        (LOCAL, signal.SIGHUP, -1, ""),
        (PYTHON, signal.SIGINT, -2, "unwound\n"),
        (PYTHON, signal.SIGTERM, -15, ""),
        (PYTHON, signal.SIGKILL, -9, ""),
    ],
)
def test_a_signal_leaves_nothing(tmp_path, command, number, status, printed):
    with started(tmp_path, *command, write_script(tmp_path, STUBBORN)) as process:
        wait_for_workers(tmp_path, 2)
        family = family_of(process)
        os.killpg(process.pid, number)  # As a terminal does.
        wait_until_gone(family, PROMISED_SECONDS)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (status, printed)
    assert command == PYTHON or "Traceback" not in stderr
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_works_while_nobody_reads_stdout(tmp_path, number):
    script = write_script(tmp_path, "ad.range(10**9).map(lambda _: print('x' * 4095)).count()")
    with started(tmp_path, *LOCAL, script) as process:
        capacity = struct.pack("i", fcntl.fcntl(process.stdout, fcntl.F_GETPIPE_SZ))
        eventually(lambda: fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)) == capacity)
        family = family_of(process)
        process.send_signal(number)
        wait_until_gone(family, PROMISED_SECONDS)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_script_may_catch_ctrl_c_and_go_on(tmp_path):
    script = """
        import support
        try:
            ad.range(2).map(lambda _: support.hang(".")).count()
        except KeyboardInterrupt:
            print(ad.range(10).sum())
    """
    with started(tmp_path, *LOCAL, write_script(tmp_path, script)) as process:
        wait_for_workers(tmp_path, 2)
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("45\n", "")


def test_a_normal_end_takes_along_what_the_workers_started(tmp_path):
    script = (
        "import subprocess; print(ad.range(1).map(lambda _: subprocess.Popen(['sleep', '100']).pid).first())"
    )
    wait_until_gone([int(run_script(tmp_path, script).stdout)], PROMISED_SECONDS)


def test_a_forked_child_does_not_keep_the_workers_alive(tmp_path):
    script = """
        import os, sys
        print(ad.range(1).map(lambda _: os.getpid()).first(), flush=True)
        if os.fork():
            os.kill(os.getpid(), 9)
        sys.stdin.read()
    """
    with started(tmp_path, *PYTHON, write_script(tmp_path, script)) as process:
        wait_until_gone([int(process.stdout.readline())], PROMISED_SECONDS)


def test_stale_scratch_is_swept_and_live_scratch_is_not(tmp_path):
    script = write_script(tmp_path, "ad.range(1).count(); print(flush=True); input()", "waits.py")
    scratch = tmp_path / "scratch"
    with started(tmp_path, *LOCAL, script) as live, started(tmp_path, *LOCAL, script) as doomed:
        live.stdout.readline(), doomed.stdout.readline()
        (scratch / "notes.tmp").mkdir()
        family = family_of(doomed)
        for pid in reversed(family):  # As a power cut would: nothing is left to clean up.
            os.kill(pid, signal.SIGKILL)
        wait_until_gone(family)
        assert len(os.listdir(scratch)) == 3
        run_script(tmp_path, "")
        assert len(os.listdir(scratch)) == 2
        live.communicate("\n")
    assert os.listdir(scratch) == ["notes.tmp"]
