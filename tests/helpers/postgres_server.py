"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import PATIENCE, eventually

PASSWORD = "open-sesame-7"


def programs():
    """The folder of the server's programs, if it is installed."""
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


def _account():
    """The server refuses to run as root."""
    if os.geteuid():
        return {}
    known = {each.pw_name: each for each in pwd.getpwall()}
    user = known.get("postgres") or known["nobody"]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


@contextmanager
def postgres_server():
    """Gives its URL."""
    tools, account = programs(), _account()
    with tempfile.TemporaryDirectory(prefix="adryad-postgres-") as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if account else ():
            os.chown(path, account["user"], account["group"])
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **account}
        setup = ["-U", "tester", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([tools / "initdb", "-D", "data", *setup], check=True, **options)
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
        probe.close()
        command = [tools / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as server:
            try:
                ready = [tools / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
                eventually(lambda: server.poll() is not None or not subprocess.run(ready).returncode)
                assert server.poll() is None, "PostgreSQL did not start"
                yield f"postgresql+psycopg://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
                server.wait(PATIENCE)
