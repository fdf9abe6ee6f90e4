"""A MariaDB server of the tests' own, on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

from support import PATIENCE, eventually


def program():
    return shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")


def _answers(socket):
    import pymysql

    with suppress(pymysql.OperationalError), pymysql.connect(unix_socket=socket, user="tester"):
        return True
    return False


@contextmanager
def mariadb_server():
    """Gives its URL. It has no accounts, so it needs no system tables, and starts quickly."""
    with tempfile.TemporaryDirectory(prefix="adryad-mariadb-") as folder:
        os.makedirs(f"{folder}/data/shop")
        command = [
            *(program(), "--no-defaults", "--skip-networking", "--skip-grant-tables", "--sql-mode="),
            *(f"--datadir={folder}/data", f"--socket={folder}/socket", f"--tmpdir={folder}"),
            *("--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"),
            *([] if os.geteuid() else ["--user=root"]),
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: server.poll() is not None or _answers(f"{folder}/socket"))
                assert server.poll() is None, "MariaDB did not start"
                yield f"mysql+pymysql://tester@/shop?unix_socket={folder}/socket"
            finally:
                server.kill()
                server.wait(PATIENCE)
