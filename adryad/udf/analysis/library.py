"""The table of built-in and library callables that the analysis knows. Any other may do anything."""

import array
import collections
import datetime
import decimal
import re
import struct
import sys
from enum import Enum, auto
from operator import attrgetter, itemgetter
from types import BuiltinFunctionType, EllipsisType, NoneType
from typing import Any


class Behaviour(Enum):
    COMPUTES = auto()  # Returns something new that holds nothing of its arguments.
    COLLECTS = auto()  # Returns a new container of their items.
    PICKS = auto()  # May also return one of them, or one of their items.
    CHANGES = auto()  # Changes its first argument, and returns nothing of it.
    TAKES = auto()  # Changes its first argument, and returns something from it.
    REPORTS = auto()  # Prints, logs, counts or waits. No result depends on it.
    SENSES = auto()  # Draws a random number, or reads a clock or the system. It changes no argument.
    AWAITS = auto()  # Returns an awaitable.


def _table(**listings: str) -> dict[str, Behaviour]:
    """A word that ends in a colon is the module of the names that follow it."""
    table, prefix = {}, ""
    for behaviour, listed in listings.items():
        for word in listed.split():
            if word.endswith(":"):
                prefix = f"{word[:-1]}."
            else:
                table[prefix + word] = Behaviour[behaviour]
    return table


# By module and name. `*` stands for a module's other names.
_FUNCTIONS = _table(
    COMPUTES="""
        builtins: abs all any ascii bin bool bytearray bytes callable chr complex divmod float format hasattr
            hash hex int isinstance issubclass len object oct ord pow range repr round slice str
        base64: * binascii: * calendar: * cmath: * colorsys: * datetime: * decimal: * difflib: * fractions: *
        html: * ipaddress: * math: * re: * shlex: * statistics: * string: * struct: * textwrap: *
        unicodedata: * urllib.parse: * zlib: *
        ast: literal_eval
        bisect: bisect_left bisect_right
        blake2: blake2b blake2s
        copy: deepcopy
        csv: reader DictReader
        dataclasses: asdict astuple
        fnmatch: fnmatch fnmatchcase
        hashlib: openssl_md5 openssl_sha1 openssl_sha256 openssl_sha512
        json: dumps loads
        numpy: arange argmax argmin argsort dot full mean ones sum where zeros
        numpy.linalg: norm
        posixpath: basename dirname join normpath split splitext
        time: strptime
        uuid: UUID uuid3 uuid5
        zoneinfo: ZoneInfo
    """,
    COLLECTS="""
        adryad.graph.markers: Batch
        builtins: dict enumerate filter frozendict frozenset iter list map reversed set sorted tuple zip
        collections: Counter OrderedDict defaultdict deque
        contextlib: suppress
        copy: copy replace
        dataclasses: replace
        heapq: merge nlargest nsmallest
        itertools: *
        numpy: array concatenate stack
        types: SimpleNamespace
    """,
    PICKS="""
        adryad.graph.markers: To
        builtins: max min sum
        functools: reduce
        numpy: asarray
        operator: add and_ concat contains eq floordiv ge getitem gt is_ is_not le lt mod mul ne neg not_ or_
            pow sub truediv truth xor
        statistics: median median_high median_low mode multimode
        typing: cast
    """,
    CHANGES="""
        bisect: insort_left insort_right
        builtins: delattr setattr
        heapq: heapify heapify_max heappush heappush_max
        operator: delitem setitem
        struct: pack_into
    """,
    TAKES="""
        builtins: next
        heapq: heappop heappop_max heappushpop heappushpop_max heapreplace heapreplace_max
    """,
    REPORTS="""
        adryad.runtime.context: context
        builtins: print
        logging: critical debug error exception info log warning
        time: sleep
        warnings: warn
    """,
    SENSES="""
        builtins: id input open
        datetime: now today utcnow
        decimal: getcontext localcontext setcontext
        posix: getpid listdir stat urandom
        secrets: token_bytes token_hex token_urlsafe
        time: *
        uuid: uuid1 uuid4 uuid7
    """,
    AWAITS="""
        asyncio.futures: wrap_future
        asyncio.tasks: create_task ensure_future gather shield
    """,
)

# By name alone, for a receiver whose class is built in or not known.
METHODS = _table(
    COMPUTES="""
        capitalize casefold center count decode encode endswith expandtabs find format format_map hex index
        isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle
        isupper join ljust lower lstrip partition removeprefix removesuffix replace rfind rindex rjust
        rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill
        as_integer_ratio bit_count bit_length conjugate from_bytes fromhex is_integer maketrans to_bytes
        isdisjoint issubset issuperset total counter
        astimezone date isocalendar isoformat isoweekday strftime time timestamp timetuple toordinal
        total_seconds utcoffset weekday quantize
        end findall finditer fullmatch group groupdict groups match search span start sub subn
        digest hexdigest pack unpack unpack_from
        all any argmax argmin astype dot item max mean min std sum tobytes tolist
    """,
    COLLECTS="""
        _asdict _replace copy difference elements fromkeys intersection items keys most_common
        symmetric_difference union values
    """,
    PICKS="get __getitem__ __contains__",
    CHANGES="""
        add append appendleft clear difference_update discard extend extendleft fill insert
        intersection_update move_to_end remove reverse rotate sort subtract symmetric_difference_update
        update __delitem__ __setitem__
    """,
    TAKES="pop popitem popleft setdefault __next__",
)
# A method of a library's object that has such a name is expected to change that object.
CHANGING_NAME = re.compile(
    r"(add|append|extend|insert|partial_fit|pop|push|put|remove|set|update|write)(_.*)?"
)
RUNS_COROUTINES = re.compile(r"run.*|result|sync")
CHANGING_KEYWORDS = frozenset({"copy", "inplace", "out"})
FAILS_IF_ABSENT = frozenset({"pop", "popitem", "popleft", "remove"})

CONTAINERS = (dict, list, set, frozenset, tuple, bytearray, collections.deque, array.array)
GETTERS = (itemgetter, attrgetter)
ATOMS = frozenset(
    {
        *(str, bytes, int, float, complex, bool, NoneType, EllipsisType, range, object),
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
        *(decimal.Decimal, re.Pattern, struct.Struct),
    }
)


def behaviour_of(function: Any) -> Behaviour | None:
    name = getattr(function, "__name__", None)
    owner = function.__self__ if isinstance(function, BuiltinFunctionType) else None
    module = getattr(owner if isinstance(owner, type) else function, "__module__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    if isinstance(function, type) and issubclass(function, BaseException) and module == "builtins":
        return Behaviour.COLLECTS
    module = module.lstrip("_")
    by_class = METHODS.get(name) if isinstance(owner, type) else None
    return _FUNCTIONS.get(f"{module}.{name}") or _FUNCTIONS.get(f"{module}.*") or by_class


def seems_to_change(method: Any) -> bool:
    """Whether a library's method of this name is expected to change its object."""
    return isinstance(method, str) and (
        METHODS.get(method) in (Behaviour.CHANGES, Behaviour.TAKES) or bool(CHANGING_NAME.fullmatch(method))
    )


def is_a(obj: Any, module: str, *names: str) -> bool:
    """Whether it is of one of these classes, without importing their module."""
    found = sys.modules.get(module)
    return bool(found) and issubclass(type(obj), tuple(getattr(found, name) for name in names))
