"""TeraSort: sort lines by their first ten characters, then read the output back and validate it.

With no paths it makes up records of 100 bytes in a temporary folder. It exits with 1 if the output is wrong.

adryad local examples/terasort.py [INPUT OUTPUT] [--records N] [--validate-only]
"""

import argparse
import base64
import hashlib
import sys
import tempfile
import zlib
from itertools import pairwise

import adryad as ad


def made_up(number):
    noise = base64.b85encode(hashlib.sha256(b"%d" % number).digest()[:8]).decode()
    return f"{noise}  {number:032X}  ".ljust(99, ".")


def key(line):
    return line[:10]


def fingerprint(lines):
    """It does not depend on the order."""
    return lines.later.aggregate(records=ad.Count(), checksum=ad.Sum(lambda line: zlib.crc32(line.encode())))


def span(lines):
    """A partition's first key, its last, and how often its keys go down."""
    keys = map(key, lines)
    if (first := next(keys, None)) is not None:
        last, drops = first, 0
        for each in keys:
            last, drops = each, drops + (each < last)
        yield first, last, drops


def validate(source, target):
    given, written = ad.read_text(source), ad.read_text(target)
    spans = written.apply_partitions(span).later.collect()
    before, after, spans = ad.run(fingerprint(given), fingerprint(written), spans)
    if before != after:
        sys.exit(f"invalid: the input has {before}, but the output has {after}")
    if drops := sum(each[2] for each in spans) + sum(b[0] < a[1] for a, b in pairwise(spans)):
        sys.exit(f"invalid: {drops} records are out of order")
    print(f"valid: {after['records']} records in order, checksum {after['checksum']:x}")


parser = argparse.ArgumentParser(description="Sort lines by their first ten characters, and validate.")
parser.add_argument("input", nargs="?", help="a file, folder or pattern")
parser.add_argument("output", nargs="?", help="a new folder")
parser.add_argument("--records", type=int, default=20_000, help="how many to make up, with no paths (20000)")
parser.add_argument("--validate-only", action="store_true", help="check an output that exists")
options = parser.parse_args()
if (options.input or options.validate_only) and not options.output:
    parser.error("give both an input and an output")

with tempfile.TemporaryDirectory() as folder:
    source, target = options.input or f"{folder}/input", options.output or f"{folder}/output"
    if not options.input:
        ad.range(options.records).map(made_up).write_text(source)
    if not options.validate_only:
        ad.read_text(source).sort(key).write_text(target)
    validate(source, target)
