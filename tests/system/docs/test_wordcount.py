"""The example, against `collections.Counter`."""

import email
from collections import Counter
from pathlib import Path

import pytest
from support import LOCAL, PYTHON, ROOT, run

EXAMPLE = ROOT / "examples" / "wordcount.py"


def table(stdout):
    return [(word, int(count.replace(",", ""))) for count, word in map(str.split, stdout.splitlines())]


@pytest.mark.parametrize("command", [LOCAL, PYTHON])
def test_every_count_of_real_text(tmp_path, command):
    folder = Path(email.__file__).parent
    counts = Counter(word for path in folder.rglob("*.py") for word in path.read_text("utf-8").split())
    done = run(tmp_path, *command, EXAMPLE, folder / "**/*.py", "--top", 10**6)
    assert table(done.stdout) == sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


def test_the_default_input(tmp_path):
    rows = table(run(tmp_path, *LOCAL, EXAMPLE).stdout)
    assert len(rows) == 10
    assert {"=", "if", "def"} <= dict(rows).keys()


def test_another_encoding(tmp_path):
    (tmp_path / "menu").write_bytes("tea\ncafé café\n".encode("cp1252"))
    assert "menu, line 2" in run(tmp_path, *LOCAL, EXAMPLE, "menu", status=1).stderr
    for option, word in [("--encoding=cp1252", "café"), ("--errors=replace", "caf\ufffd")]:
        assert table(run(tmp_path, *LOCAL, EXAMPLE, "menu", option).stdout) == [(word, 2), ("tea", 1)]
