"""Find pairs of nearly equal files with MinHash, by default among Python's ISO 8859 codecs. Needs NumPy.

Similarity is the share of their runs of five words that two files have in common (Jaccard's). Only files
whose signatures agree in some band are compared. In theory, that misses a pair of similarity s with chance
(1 - s^4)^32: one in 20 million at 0.8, and one in 8 at 0.5.

adryad local examples/near_duplicates.py [PATH ...] [--threshold 0.8]
"""

import argparse
import re
import sysconfig
from hashlib import blake2b
from itertools import combinations
from pathlib import Path

import numpy as np

import adryad as ad

WORDS, BANDS, ROWS = 5, 32, 4
# Multiplying by an odd number permutes the 64-bit hashes.
PERMUTATIONS = np.random.default_rng(0).integers(2**64, size=BANDS * ROWS, dtype=np.uint64) | np.uint64(1)


def shingles(content):
    words = re.findall(r"\w+", content.decode(errors="replace").lower())
    starts = range(max(1, len(words) - WORDS + 1) if words else 0)
    runs = {" ".join(words[start : start + WORDS]).encode() for start in starts}
    return np.frombuffer(b"".join(blake2b(run, digest_size=8).digest() for run in runs), np.uint64)


def bands(document):
    path, hashes = document
    signature = np.array([(hashes * each).min() for each in PERMUTATIONS])
    for number, band in enumerate(signature.reshape(BANDS, ROWS)):
        yield (number, band.tobytes()), path


def compared(match):
    (pair, (_, ours)), (_, theirs) = match
    shared = len(np.intersect1d(ours, theirs))
    return shared / (len(ours) + len(theirs) - shared), *pair


parser = argparse.ArgumentParser(description="Print pairs of nearly equal files, the most alike first.")
parser.add_argument("paths", nargs="*", help="files, folders or patterns; each file is a document")
parser.add_argument("--threshold", type=float, default=0.8, help="the least similarity, up to 1 (0.8)")
options = parser.parse_args()
paths = options.paths or sorted(Path(sysconfig.get_path("stdlib")).glob("encodings/iso8859_*.py"))

documents = ad.read_files(paths).map_values(shingles).filter(lambda document: len(document[1]))
buckets = documents.flat_map(bands).group_by(0, value=1)
candidates = buckets.flat_map_groups(lambda band, found: combinations(sorted(set(found)), 2)).distinct()
scored = candidates.join(documents, 0).join(documents, lambda match: match[0][1], 0).map(compared)
alike = scored.filter(lambda pair: pair[0] >= options.threshold).distinct()
for similarity, first, second in alike.sort((ad.desc(0), 1, 2)):
    print(f"{similarity:.3f}\t{first}\t{second}")
