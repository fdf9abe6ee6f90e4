"""Every code block of the README and docs/, run page by page, top to bottom, in a folder of the page's own.

- A Python block must print what the comments on its `print` lines say. One that starts with `# NAME.py`
  is saved under that name, for a later shell block to run.
- Each command of a shell block must succeed, or exit with 1 if its comment starts with "fails".
- A text block straight after either is its output, in which `...` stands for anything.
"""

import configparser
import doctest
import gzip
import inspect
import json
import os
import re
import shlex
import socket
import sqlite3
import subprocess
import tomllib
from contextlib import closing, nullcontext
from functools import cached_property
from pathlib import Path

import pytest
import yaml
from cluster_support import Site, write_files
from markdown_it import MarkdownIt
from s3_server import bucket, s3_server, serving  # noqa: F401
from support import ADRYAD, ROOT, run, wait_for_workers

import adryad as ad
from adryad.cli import _parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)

# Commands that are only checked: that the shell and adryad can parse them, and that their scripts exist.
NOT_RUN = (
    r"\b(ssh|scp) ",  # They need another machine.
    r"^adryad launch ",  # See test_slurm.py and test_dask.py.
    r"^scripts/",  # They install packages, or run the tests or the benchmarks.
)
# In Python blocks these only check their arguments, and the block's body runs on the tests' cluster.
NOT_LAUNCHED = ("on_slurm", "on_dask")
# Commands that run on while the page is read, and what they say once they are ready.
READY = {"manager": "the dashboard is at", "daemon": "joined the manager"}

VISITS = [{"page": page, "user": user} for page, user in [("/", 1), ("/", 1), ("/", 2), ("/shop", 2)]]
FILES = {
    "job.py": "import adryad as ad\nassert ad.range(10).map(lambda n: n * n).sum() == 285\n",
    "books/one.txt": "the best of times\nthe worst of\nthe lot\n",
    "logs/one.jsonl": "".join(f"{json.dumps(visit)}\n" for visit in VISITS),
    "numbers.txt": "1\n" * 69 + "n/a\n",
    "users.jsonl": '{"id": 1}\n{"id": 2}\n',
}


def write_samples(folder):
    write_files(folder, FILES)
    (folder / "sales").mkdir()
    (folder / "sales/march.csv.gz").write_bytes(gzip.compress(b"day,shop,price\n2026-03-01,Oslo,2.5\n"))
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript("""
            CREATE TABLE orders (shop TEXT, price INTEGER);
            INSERT INTO orders VALUES ('Oslo', 150), ('Rome', 50), ('Oslo', 200);
        """)


def users_service(environ, respond):
    respond("200 OK", [("Content-Type", "application/json")])
    return [b'{"plan": "free"}']


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def tokens_of(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def blocks_of(path):
    """Each block's language and code, and the output that the page shows for it."""
    tokens = tokens_of(path)
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type in ("fence", "code_block") and token.info != "text":
            yield token.info, token.content, after.content if after and after.info == "text" else None


def commands_of(code):
    """A command ends with the first line at which the shell finds it complete."""
    command = ""
    for line in code.splitlines(keepends=True):
        command += line
        checked = subprocess.run(["sh", "-n"], input=command, text=True, capture_output=True)
        if not (checked.returncode or line.endswith("\\\n")):
            yield command.strip()
            command = ""
    assert not command, checked.stderr


def check_without_running(command):
    for script in re.findall(r"\bscripts/[\w-]+", command):
        assert os.access(ROOT / script, os.X_OK), script
    for words in re.findall(r"\badryad(?:\.pex)? ([^>#\n]+)", command):
        if not command.startswith("scp "):
            _parser().parse_args(shlex.split(words))


def assert_shown(output, shown):
    output = re.sub(r"(?m)^ +[~^]+\n", "", output)  # Each Python underlines tracebacks in its own way.
    assert doctest.OutputChecker().check_output(shown, output, doctest.ELLIPSIS), f"{output}\nis not\n{shown}"


def checking_arguments(launcher):
    return lambda *args, **options: nullcontext(inspect.signature(launcher).bind(*args, **options))


class Reader:
    """Follows one page. What stands for an example's address or name is made when the page first uses it."""

    def __init__(self, site, request, capsys):
        self.site, self.capsys, self.folder = site, capsys, site.folder
        self.names = {"__name__": "__main__", "client": object()}
        self.unrun_scripts = set()
        site.address = f"127.0.0.1:{free_port()}"
        site.variables |= {"ADRYAD_MANAGER": site.address, "ADRYAD_JOIN": site.address}
        self.examples = {
            "10.0.0.5": lambda: site.address,
            "7471": free_port,
            "http://localhost:8080": lambda: site.enter_context(serving(users_service)),
            "s3://bucket": lambda: request.getfixturevalue("bucket").url,
            "3fa9": lambda: self.running_job,
            "FILE": lambda: str(max(Path(os.environ["XDG_STATE_HOME"]).rglob("*.failure"))),
        }

    @cached_property
    def running_job(self):
        (folder := self.folder / "running").mkdir()
        hanging = "import support\nad.from_iterable('.').map(support.hang).count()"
        self.site.enter_context(self.site.submitting(folder, hanging))
        wait_for_workers(folder)
        return next(job["job"] for job in self.site.status()["jobs"] if job["state"] == "running")

    def made_real(self, code):
        examples = re.compile(rf"\b({'|'.join(map(re.escape, self.examples))})\b")
        others = examples.sub("", code)
        hosts = r"\w://[^/]|\d+(\.\d+){3}|(--(manager|join|listen)[ =]|connect\(.)[\w:]"
        assert not re.search(hosts, others), f"nothing on loopback stands for an address in:\n{code}"
        return examples.sub(lambda found: self.examples[found[0]](), code)

    def python(self, code, shown):
        if saved := re.match(r"# (\w+\.py)\n", code):
            (self.folder / saved[1]).write_text(self.made_real(code))
            self.unrun_scripts.add(saved[1])
            return
        exec(compile(self.made_real(code), "<manual>", "exec"), self.names)
        said = re.findall(r"^ *print\((?!.*file=).*?(?:  # (.*))?$", code, re.MULTILINE)
        output = self.capsys.readouterr().out
        assert_shown(output, shown or "".join(f"{each or '...'}\n" for each in said))

    def sh(self, code, shown):
        output = "".join(map(self.command, commands_of(code)))
        assert_shown(output, shown or "...")

    def command(self, command):
        if any(re.search(pattern, command) for pattern in NOT_RUN):
            check_without_running(command)
            return ""
        words = shlex.split(command := self.made_real(command), comments=True)
        self.unrun_scripts -= set(words)
        if words[0] == "adryad" and (role := words[1]) in READY:
            variables = {"ADRYAD_LISTEN": self.site.address} if role == "manager" else {}
            self.site.start(role, *ADRYAD, *words[1:], env=variables).wait_for(READY[role])
            return ""
        variables = {"PATH": f"{Path(ADRYAD[0]).parent}:{os.environ['PATH']}"}
        fails = "# fails" in command
        done = run(self.folder, "sh", "-c", command, env=variables, status=int(fails))
        return done.stderr if fails else done.stdout

    def ini(self, code, shown):
        unit = configparser.ConfigParser()
        unit.read_string(code)
        check_without_running(unit["Service"]["ExecStart"])

    def toml(self, code, shown):
        assert tomllib.loads(code)
        assert any(code in path.read_text() for path in ROOT.glob("examples/*/pyproject.toml"))

    def yaml(self, code, shown):
        assert isinstance(yaml.safe_load(code), dict)


@each_page
def test_every_block_does_what_its_page_says(path, tmp_path, monkeypatch, request, capsys):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in NOT_LAUNCHED:
        monkeypatch.setattr(ad, name, checking_arguments(getattr(ad, name)))
    with Site(tmp_path) as site:
        reader = Reader(site, request, capsys)
        for name, value in site.variables.items():
            monkeypatch.setenv(name, value)
        for language, code, shown in blocks_of(path):
            assert language in ("python", "sh", "ini", "toml", "yaml"), f"mark output as `text`:\n{code}"
            getattr(reader, language)(code, shown)
    assert not reader.unrun_scripts


def links_of(path):
    parts = [part for token in tokens_of(path) for part in token.children or ()]
    return [link for part in parts if (link := part.attrGet("href") or part.attrGet("src"))]


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(path):
    for link in links_of(path):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert "://" in link or (target.exists() and (not anchor or anchor in anchors_of(target))), link


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / link for link in links_of(readme)}
