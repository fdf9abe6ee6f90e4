"""An inverted index with MapReduce: each word, in order, with the files that have it and how often.

It prints JSON Lines. The default input is the sources of Python's json package.

adryad local examples/inverted_index.py [PATH ...]
"""

import argparse
import json
import re
import sysconfig
from collections import Counter
from pathlib import Path

import adryad as ad


def postings(document):
    path, content = document
    for word, count in Counter(re.findall(r"\w+", content.decode(errors="replace").lower())).items():
        yield word, (path, count)


def entry(word, found):
    yield json.dumps({"word": word, "files": dict(found)})  # Values arrive in the order of the files.


parser = argparse.ArgumentParser(description="Print each word with the files that have it.")
parser.add_argument("paths", nargs="*", help="files, folders or patterns; each file is a document")
paths = parser.parse_args().paths or sorted(Path(sysconfig.get_path("stdlib")).glob("json/*.py"))

for line in ad.mapreduce(ad.read_files(paths), postings, entry):
    print(line)
