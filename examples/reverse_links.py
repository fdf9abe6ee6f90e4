"""Reverse a link graph with MapReduce: each page, then the pages that link to it.

Each line of input is `SOURCE TARGET`, or a comment that starts with `#`. The default is a made-up web.

adryad local examples/reverse_links.py [PATH ...]
"""

import argparse

import adryad as ad


def backwards(line):
    if line.strip() and not line.startswith("#"):
        source, target = line.split()
        yield target, source


def without_repeats(target, sources):
    return set(sources)


def listed(target, sources):
    yield f"{target}\t{' '.join(sorted(set(sources)))}"


parser = argparse.ArgumentParser(description="Print each page, then the pages that link to it.")
parser.add_argument("paths", nargs="*", help="files, folders or patterns")
paths = parser.parse_args().paths

links = ad.read_text(paths) if paths else ad.range(100).map(lambda n: f"page{n % 17} page{n * n % 23}")
for line in ad.mapreduce(links, backwards, listed, combiner=without_repeats):
    print(line)
