"""Count the words of any text, by default the sources of Python's standard library.

adryad local examples/wordcount.py [PATH ...] [--encoding NAME] [--errors replace] [--top N]
"""

import argparse
import sys
import sysconfig
from pathlib import Path

import adryad as ad


def standard_library() -> list[Path]:
    """Leaves out installed packages, and the tests, some of which are in odd encodings on purpose."""
    root = Path(sysconfig.get_path("stdlib"))
    skipped = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
    folders = [each for each in root.iterdir() if each.is_dir() and each.name not in skipped]
    sources = [*root.glob("*.py"), *(path for folder in folders for path in folder.rglob("*.py"))]
    return sorted(path for path in sources if skipped.isdisjoint(path.relative_to(root).parts))


parser = argparse.ArgumentParser(description="Print the most common words.")
parser.add_argument("paths", nargs="*", help="files, folders or patterns")
parser.add_argument("--encoding", default="utf-8")
parser.add_argument("--errors", default="strict", help="'replace' reads past bytes of another encoding")
parser.add_argument("--top", type=int, default=10)
options = parser.parse_args()
sys.stdout.reconfigure(errors="backslashreplace")  # For words that the terminal cannot show.

lines = ad.read_text(options.paths or standard_library(), encoding=options.encoding, errors=options.errors)
for word, count in lines.flat_map(str.split).count_by().top(options.top, key=(1, ad.desc(0))):
    print(f"{count:10,} {word}")
