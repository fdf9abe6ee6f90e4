"""Cluster files by their words, with TF-IDF and k-means. Needs the extra [ml].

The default input is three of Python's own packages. It prints each cluster's words, and then its files.

adryad local examples/cluster_documents.py [PATH ...] [--clusters 3]
"""

import argparse
import re
import sysconfig
from collections import Counter
from pathlib import Path

import numpy as np

import adryad as ad
from adryad import ml

VOCABULARY = 2000
PACKAGES = ("asyncio/*.py", "email/*.py", "encodings/cp12*.py")

parser = argparse.ArgumentParser(description="Print clusters of files that use the same words.")
parser.add_argument("paths", nargs="*", help="files, folders or patterns; each file is a document")
parser.add_argument("--clusters", type=int, default=3)
options = parser.parse_args()
library = Path(sysconfig.get_path("stdlib"))
paths = options.paths or sorted(path for package in PACKAGES for path in library.glob(package))


def word_counts(content):
    return Counter(re.findall(r"[^\W\d_]{3,}", content.decode(errors="replace").lower()))


documents = ad.read_files(paths).map_values(word_counts).persist()
common = dict(documents.flat_map(lambda document: document[1]).count_by().top(VOCABULARY, (1, ad.desc(0))))
if not (words := list(common)):
    parser.error("these files have no words of three letters or more")
rarity = np.log(documents.count() / np.array(list(common.values())))


def tf_idf(document):
    weights = np.log1p([document[1][word] for word in words]) * rarity
    return weights / (np.linalg.norm(weights) or 1)


vectors = documents.map(tf_idf).persist()
model = ml.KMeans(options.clusters, random_state=0).fit(vectors)

last = None
for cluster, path in model.predict(vectors).zip(documents.map(lambda document: document[0])).sort():
    if cluster != last:
        print(*(words[place] for place in np.argsort(-model.cluster_centers_[cluster])[:6]))
    print(f"\t{path}")
    last = cluster
