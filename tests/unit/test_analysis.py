"""What the analysis says of functions as people write them."""

import asyncio
import bisect
import collections
import dataclasses
import datetime
import functools
import heapq
import itertools
import json
import logging
import math
import operator
import os
import random
import re
import sys
import threading
import time
import types
import urllib.request
from urllib.parse import urlparse

import numpy
import pytest
from support import PYTHON, run, run_script

import adryad as ad
from adryad.udf.analysis import Answer, analyze, classes

YES, NO, UNKNOWN = Answer
WORDS, TABLE, PATTERN = {"a", "the"}, {"a": (1, 2)}, re.compile(r"\w+")
LISTS = {name: [name] for name in range(100)}
log = logging.getLogger(__name__)


@pytest.fixture(autouse=True)
def own_classes_alone(monkeypatch):
    """A record may be of any class of the user's, and other tests' would make some answers less sure."""
    own = [each for each in classes.own_classes() if each.__module__ == __name__]
    monkeypatch.setattr(classes, "own_classes", lambda: iter(own))


def cases(*functions):
    def name(function):
        code = getattr(function, "__code__", None)
        return f"{function.__name__}:{code.co_firstlineno}" if code else type(function).__name__

    return pytest.mark.parametrize("function", functions, ids=name)


def without_source(text, **scope):
    return eval(compile(text, "<nowhere>", "eval"), scope)


# Arguments


@dataclasses.dataclass
class Order:
    items: list

    def mark_shipped(self):
        self.items.clear()

    def is_large(self):
        return len(self.items) > 2

    @property
    def next_item(self):
        return self.items.pop()


def tokens(line):
    counts = {}
    for word in line.lower().split():
        if word not in WORDS:
            counts[word] = counts.get(word, 0) + 1
    parts = line.split()
    parts.sort()
    return counts, f"{parts[0]:>5}"


def on_a_copy(record):
    record = dict(record)
    record["seen"] = True
    return record


def depth(tree):
    return 1 + max((depth(each) for each in tree["children"]), default=0)


def by_pattern(record):
    match record:
        case {"kind": "a", "parts": [first, *rest]} if first:
            return len(rest)
    try:
        return json.loads(record["text"])["n"]
    except ValueError as error:
        log.warning("bad: %s", error)
        ad.context().counter("bad").add()


@cases(
    *(tokens, on_a_copy, depth, by_pattern, len, int, str.split, json.loads, Order, operator.itemgetter(1)),
    *(PATTERN.findall, TABLE.get, WORDS.__contains__, functools.partial(max, 1), functools.cache(tokens)),
    lambda r: r["a"] > 1 and r.b.startswith("x"),
    lambda r: sorted(r, key=lambda x: -x[1])[:3],
    lambda r: {**r, "host": urlparse(r["url"]).netloc, "n": math.log(TABLE[r["k"]][0])},
    lambda r: datetime.datetime.strptime(r, "%Y").date().isoformat(),
    lambda r: [m.group(0) for m in PATTERN.finditer(r)],
    lambda r: Order(r).is_large(),
    lambda r: numpy.sqrt(r).sum(),
    lambda r: r in LISTS and len(LISTS[r]),
)
def test_pure(function):
    found = analyze(function)
    assert (found.changes_argument, found.is_repeatable) == (NO, YES)
    assert found.carried == found.lost == found.doubtful == ()


def extend(numbers):
    numbers += [1]


def through_alias(record):
    held = {"all": [record]}
    for each in held["all"]:
        each["x"] = 1


def shallow(record):
    dict(record)["tags"].append(1)


def in_a_later_round(record):
    current = []
    for _ in range(2):
        current.clear()
        current = record


def after_an_error(record):
    target = record
    try:
        target = [int(record["n"])]
    except ValueError:
        print(record)
    target.clear()


def smallest_first(array):
    array.partition(1)


def by_inner_function(record):
    def tidy():
        del target["x"]

    target = record
    tidy()


@cases(
    *(extend, through_alias, shallow, in_a_later_round, after_an_error, by_inner_function),
    smallest_first,
    *(list.pop, heapq.heappop, next, operator.methodcaller("pop"), Order.mark_shipped),
    without_source("lambda r: 1"),
    lambda r: r.pop("x"),
    lambda r: r.tags.discard("x"),
    lambda r: r.mark_shipped(),
    lambda r: r.next_item,
    lambda r: r.unheard_of(),
    lambda r: random.shuffle(r),
    lambda r: bisect.insort(r["sorted"], 1),
    lambda r: numpy.add(r, 1, r),
    lambda r: numpy.sqrt(r, out=r),
    lambda r: r.replace("a", "b", inplace=True),
    lambda r: list(map(extend, r.values())),
    lambda r: max([r], key=extend),
    lambda r: max([r, r]).clear(),
    lambda r: Order(r).mark_shipped(),
    lambda r: setattr(r, "x", 1),
    lambda r: vars(r).clear(),
    lambda r: (lambda *given: given[0].clear())(*[r]),
)
def test_may_change_its_argument(function):
    assert analyze(function).changes_argument is not NO


def list_folder():
    return os.listdir(".")


@cases(
    lambda _: len(list_folder()),
    lambda _: os.path.exists("x"),
    lambda _: time.time(),
    lambda _: datetime.date.today(),
    lambda _: random.random(),
    lambda _: numpy.random.rand(),
    lambda path: path.read_text(),
    lambda path: open(path).read(),  # noqa: SIM115
    lambda _: sys.stdin.readline(),
)
def test_may_give_another_result(function):
    assert analyze(function).is_repeatable is not YES


# Awaitables


async def fetch(n):
    return n


class Client:
    async def get_page(self, n):
        return n


def passes_on(n):
    return fetch(n) if n else None


CLIENT = Client()


@cases(
    *(fetch, passes_on, CLIENT.get_page, functools.partial(fetch), asyncio.sleep),
    lambda r: fetch(r.run_id),
    lambda r: CLIENT.get_page(r),
    lambda r: asyncio.wait_for(fetch(r), 1),
    lambda r: asyncio.gather(fetch(r), fetch(r)),
    lambda r: [fetch(r)][0],
)
def test_returns_an_awaitable(function):
    assert analyze(function).returns_awaitable is YES


def test_a_function_that_runs_its_coroutine_is_not_async():
    assert analyze(lambda r: asyncio.run(fetch(r))).returns_awaitable is UNKNOWN
    assert analyze(lambda r: r["a"].lower()).returns_awaitable is NO


# State

seen, found, memo, heap, ids = set(), [], {}, [], itertools.count()
numbering = collections.defaultdict(lambda: len(numbering))
index = collections.defaultdict(list)
options = types.SimpleNamespace(n=0)
total = model = None
lock = threading.Lock()


def is_new(x):
    if x in seen:
        return False
    seen.add(x)
    return True


def running_total(x):
    global total
    total += x
    return total


def numbered(x):
    if x not in memo:
        memo[x] = len(memo)
    return memo[x]


def first_of_its_key(r):
    if r["user"] not in memo:
        memo[r["user"]] = r["time"]
    return memo[r["user"]]


def flagged(x):
    was_new = False
    if x not in memo:
        memo[x], was_new = 1, True
    return was_new


def once_only(x):
    if x not in memo:
        memo[x] = x
        return memo[x]
    return None


def mails_once(x):
    if x not in memo:
        memo[x] = True
        os.system(x)


def first_record(x):
    global model
    if model is None:
        model = x
    return model


def skips_header(x):
    global model
    is_first = model is None
    if model is None:
        model = True
    return is_first


def with_default(x, before=[]):  # noqa: B006
    before.append(x)
    return len(before)


def in_lazy_set(x):
    global model
    if model is None:
        model = set()
    model.add(x)
    return len(model)


def on_namespace(x):
    options.n += x
    return options.n


def counter():
    count = 0

    def step(_):
        nonlocal count
        return (count := count + 1)

    return step


class Numberer:
    made = 0

    def __init__(self):
        self.__last = 0

    def __call__(self, x):
        self.__last += 1
        return self.__last

    @classmethod
    def of_class(cls, x):
        cls.made += 1
        return cls.made


def latch(x):
    global model
    if x == "start":  # noqa: SIM102
        if not model:
            model = True
    return model


def lazy_numbering(x):
    global model
    if model is None:
        model = {}
    return model.setdefault(x, len(model))


def numbered_by_key(x):
    if x not in memo:
        memo[x] = Numberer()
    return memo[x](x)


def window_by_key(x):
    if x not in memo:
        memo[x] = collections.UserList()
    memo[x].append(x)
    return len(memo[x])


def history_by_key(x):
    history = memo.setdefault(x, [])
    history += [x]
    return len(history)


def take(x):
    try:
        seen.remove(x)
    except KeyError:
        return False
    return True


def strike(x):
    try:
        del memo[x]
    except KeyError:
        return False
    return True


@functools.cache
def history():
    return []


@functools.singledispatch
def by_type(x):
    return None


by_type.register(int, is_new)
lists = {"found": found}


class Ticket:
    issued = 0

    def __init__(self, _):
        type(self).issued += 1
        self.number = self.issued


class Log:
    @functools.cached_property
    def lines(self):
        return []

    def __call__(self, x):
        self.lines.append(x)
        return len(self.lines)


def numbering_dict():
    class Numbering(dict):
        def __missing__(self, key):
            self[key] = len(self)
            return self[key]

    return Numbering()


@cases(
    *(latch, lazy_numbering, numbered_by_key, window_by_key, history_by_key, take, strike, by_type),
    *(Ticket, Log(), numbering_dict().__getitem__),
    lambda x: history().append(x) or len(history()),
    lambda x: setattr(options, "n", x) or options.n,
    lambda x: found.append(x) or len(lists["found"]),
    *(is_new, running_total, numbered, first_of_its_key, flagged, once_only, mails_once, first_record),
    *(skips_header, with_default, in_lazy_set, on_namespace, counter(), Numberer(), Numberer.of_class),
    *(numbering.__getitem__, functools.partial(with_default, before=[])),
    lambda x: x not in seen and not seen.add(x),
    lambda _: next(ids),
    lambda xs: list(zip(ids, xs, strict=False)),
    lambda x: numbering[x],
    lambda x: memo.setdefault(x, len(memo)),
    lambda r: memo.setdefault(r[0], r[1]),
    lambda x: heapq.heappushpop(heap, x),
    lambda x: (index[x].append(1), len(index[x])),
    lambda xs: list(filter(is_new, xs)),
    lambda x: LISTS[x].pop(),
)
def test_carries_state(function):
    analysis = analyze(function)
    assert analysis.carried and not analysis.lost and analysis.is_repeatable is NO


def tally(word):
    memo[word] = memo.get(word, 0) + 1
    return word


def tally_by_branch(word):
    if word in memo:
        memo[word] += 1
    else:
        memo[word] = 1


def keep_best(x):
    global total
    if x > total:
        total = x


def count_calls(x):
    global total
    total += 1
    return x


def count_unless_quiet(x):
    global total
    if not model:
        total += 1


def fills_for_nobody(x):
    if x not in memo:
        memo[x] = x * 2


@cases(
    fills_for_nobody,
    *(tally, tally_by_branch, keep_best, count_calls, count_unless_quiet, found.append),
    lambda x: found.append(x),
    lambda x: index[x[0]].append(x),
    lambda x: is_new(x) or found.append(x),
    lambda x: heapq.heappush(heap, x),
)
def test_changes_what_only_the_script_could_read(function):
    assert len(analyze(function).lost) == 1


def slow(x):
    return os.popen(x).read()


def cached(x):
    if x not in memo:
        memo[x] = slow(x)
    return memo[x]


def cached_by_get(r):
    key = r["url"], r["day"]
    page = memo.get(key)
    if page is None:
        print("fetching", r)
        page = memo[key] = slow(r["url"]) + r["day"]
    return page, r


def cached_by_error(x):
    try:
        return memo[x]
    except KeyError:
        memo[x] = value = slow(x)
        return value


def cached_by_return(n):
    if n in memo:
        return memo[n]
    result = n if n < 2 else cached_by_return(n - 1) + cached_by_return(n - 2)
    memo[n] = result
    return result


def lazy(x):
    global model
    if model is None:
        import pickle

        model = pickle.loads(slow("model"))
        model.eval()
    return model.predict(x)


def load_table():
    for line in slow("table"):
        memo[line] = 1


def lazy_by_helper(x):
    if not memo:
        load_table()
    return x in memo, len(memo)


class Lazy:
    def __init__(self):
        self.pages = {}

    @functools.cached_property
    def words(self):
        return set(slow("words"))

    def __call__(self, x):
        if not hasattr(self, "model"):
            self.model = slow("model")
        if (page := self.pages.get(x)) is None:
            page = self.pages[x] = self.fetch(x)
        return self.model, page, x in self.words

    def fetch(self, x):
        return slow(x)


def on_copies(x):
    row = memo
    row = dict(row, x=x)
    row["y"] = 1
    sys.path.append("plugins")
    os.environ["MODE"] = "fast"
    return row


def cached_by_text(r):
    key = f"{r.x},{r.y}"
    if key not in memo.keys():  # noqa: SIM118
        memo[key] = slow(r.x + r.y)
    return memo[key]


def cached_in_a_try(x):
    try:
        return cached(x)
    except OSError:
        return None


def cached_under_a_lock(x):
    with lock:
        if x in memo:
            return memo[x]
    value = slow(x)
    with lock:
        memo[x] = value
    return value


def lazy_by_or(x):
    global model
    model = model or slow("model")
    return x in model


def lazy_pair(x):
    global model, total
    if model is None or total is None:
        model, total = slow("model"), slow("total")
    return x in model, total


def grouped(xs):
    groups = collections.defaultdict(list)
    for x in xs:
        groups[x].append(LISTS[x])
    return groups


def pages():
    class Pages(dict):
        def __missing__(self, key):
            page = self[key] = slow(key)
            return page

    return Pages()


postings = collections.defaultdict(list, a=[1])
opener = urllib.request.Request("http://127.0.0.1")


def with_options(x):
    opener.headers["Token"] = opener.origin = PATTERN.pattern
    return x


@cases(
    *(cached_in_a_try, cached_under_a_lock),
    *(cached_by_text, lazy_by_or, lazy_pair, pages().__getitem__, with_options),
    lambda x: len(postings[x]),
    lambda xs: list(map(history, xs)),
    *(cached, cached_by_get, cached_by_error, cached_by_return, lazy, lazy_by_helper, Lazy(), on_copies),
    lambda x: memo.setdefault(x, slow(x)),
    lambda x: index[x],
    lambda _, rng=random.Random(1): rng.random(),  # noqa: B008
)
def test_keeps_no_state(function):
    analysis = analyze(function)
    assert analysis.carried == analysis.lost == analysis.doubtful == ()


@cases(
    without_source("lambda x: seen.add(x)", seen=seen),
    lambda x: operator.methodcaller("add", x)(seen),
    lambda x: operator.iadd(found, [x]),
    lambda x: (found if x else []).append(x),
    lambda x: globals().update(total=total + x),
    grouped,
)
def test_may_keep_state(function):
    analysis = analyze(function)
    assert analysis.doubtful and analysis.carried == analysis.lost == ()


# Source

PROBE = """
import math
from adryad.udf.analysis import analyze
pair = (lambda r: math.floor(r), lambda r: r.clear())
print([analyze(each).changes_argument.value for each in pair])
"""


@pytest.mark.parametrize("how", ["-c", "prompt"])
def test_code_that_has_no_file_is_read_too(tmp_path, how):
    words, typed = (("-c", PROBE), "") if how == "-c" else (("-i",), PROBE)
    assert run(tmp_path, *PYTHON, *words, stdin=typed).stdout == "['no', 'yes']\n"


def test_source_that_has_changed_is_not_believed(tmp_path):
    (tmp_path / "steps.py").write_text("def step(r):\n    r.clear()\n")
    script = """
        import pathlib, steps
        from adryad.udf.analysis import analyze
        pathlib.Path("steps.py").write_text("def step(r):\\n    return r\\n")
        print(analyze(steps.step).changes_argument.value)
    """
    assert run_script(tmp_path, script, command=PYTHON).stdout == "unknown\n"
