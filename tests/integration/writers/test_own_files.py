"""Options that name a file never replace one of another kind."""

import json

import pytest
from support import LOCAL, run, write_script

import adryad as ad

USERS_FILES = ["print('mine')\n", "[\n  1\n]\n", "<!doctype html>\n<title>adryad</title>\n<p>My notes"]


@pytest.mark.parametrize("option", ["--report", "--stats"])
def test_a_forgotten_file_name_does_not_cost_the_script(tmp_path, option):
    before = write_script(tmp_path, "print('ran')").read_text()
    (tmp_path / "input").write_text("print('ran')")
    done = run(tmp_path, *LOCAL, option, "job.py", "input", status=2)
    assert f"is not adryad's {option[2:]}" in done.stderr
    assert (done.stdout, (tmp_path / "job.py").read_text()) == ("", before)


@pytest.mark.parametrize("text", USERS_FILES)
@pytest.mark.parametrize("option", ["report", "stats", "checkpoint", "scratch"])
def test_keywords_variables_and_links_leave_the_users_file(tmp_path, monkeypatch, option, text):
    (mine := tmp_path / "mine").write_text(text)
    (link := tmp_path / "link").symlink_to(mine)
    with pytest.raises(ad.UsageError, match="link"), ad.local(**{option: link}):
        pass
    monkeypatch.setenv(f"ADRYAD_{option.upper()}", str(mine))
    with pytest.raises(ad.UsageError, match="mine"), ad.local():
        pass
    assert mine.read_text() == text


def test_each_kind_replaces_its_own_files_and_not_the_others(tmp_path):
    write_script(tmp_path, "ad.range(3).count()")
    for _ in range(2):
        run(tmp_path, *LOCAL, "--workers=1", "--report=report", "--stats=stats", "job.py")
    report, stats = tmp_path / "report", tmp_path / "stats"
    before = report.read_text(), stats.read_text()
    assert len(json.loads(before[1])) == 1
    for options in ({"report": stats}, {"stats": report}, {"stats": stats, "report": tmp_path / "job.py"}):
        with pytest.raises(ad.UsageError, match="left as it is"), ad.local(**options):
            pass
    assert (report.read_text(), stats.read_text()) == before
    with (
        pytest.raises(ad.UsageError, match="both name"),
        ad.local(stats=tmp_path / "a", report=tmp_path / "a"),
    ):
        pass


def test_what_the_script_puts_there_meanwhile_is_kept(tmp_path, capfd):
    with ad.local(workers=1, report=tmp_path / "report", stats=tmp_path / "stats"):
        for name in ("report", "stats"):
            (tmp_path / name).write_text("my results\n")
        assert ad.range(3).count() == 3
    assert [(tmp_path / name).read_text() for name in ("report", "stats")] == ["my results\n"] * 2
    assert capfd.readouterr().err.count("not written") == 2
