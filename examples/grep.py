"""Print the lines that match a regular expression, in order. By default, the classes of Python's asyncio.

adryad local examples/grep.py [PATTERN [PATH ...]]
"""

import argparse
import re
import sys
import sysconfig
from pathlib import Path

import adryad as ad

parser = argparse.ArgumentParser(description="Print PATH:LINE for each line that matches.")
parser.add_argument("pattern", nargs="?", default=r"^class \w+")
parser.add_argument("paths", nargs="*", help="files, folders or patterns")
options = parser.parse_args()
sys.stdout.reconfigure(errors="backslashreplace")  # For text that the terminal cannot show.
try:
    pattern = re.compile(options.pattern)
except re.error as error:
    parser.error(f"the pattern is not a regular expression: {error}")

paths = options.paths or sorted(Path(sysconfig.get_path("stdlib")).glob("asyncio/*.py"))
lines = ad.read_text(paths, errors="replace", with_path=True)
for path, line in lines.filter(lambda found: pattern.search(found[1])):
    print(f"{path}:{line}")
