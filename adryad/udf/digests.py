"""Record digests, by which another attempt or another run knows a record again."""

import pickle
import sys
from functools import lru_cache
from typing import Any

import xxhash

from adryad.introspection import is_user_module
from adryad.records.pickling import classes, restoring


@lru_cache(maxsize=256)
def _of_class(cls: type) -> bytes | None:
    """A class's digest. The user's count with their code, since a function may call a record's methods."""
    from adryad.udf.fingerprints import Fingerprint

    if classes.token_of(cls):
        return Fingerprint(cls).of_value()
    if cls.__module__.startswith("adryad."):  # A later release may move it.
        return cls.__qualname__.encode()
    if not is_user_module(cls.__module__):
        return None
    digest = xxhash.xxh3_128(ascii(cls).encode())
    for module in filter(is_user_module, (each.__module__ for each in cls.__mro__)):
        with open(sys.modules[module].__file__ or "", "rb") as file:
            digest.update(file.read())
    return digest.digest()


class _Hasher(pickle.Pickler):
    def __init__(self) -> None:
        self.digest = xxhash.xxh3_64()
        self.may_have_sets = False
        super().__init__(self, 5)
        self.fast = (
            True  # Without its memo, equal values give equal bytes, whichever of their parts are shared.
        )

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)
        self.may_have_sets |= type(data) is bytes and (pickle.EMPTY_SET in data or pickle.FROZENSET in data)

    def reducer_override(self, obj: Any) -> Any:
        if whole := restoring.with_attributes(obj):
            return tuple, (whole,)
        of_class = _of_class(obj) if isinstance(obj, type) else None
        return (bytes, (of_class,)) if of_class else NotImplemented


class _SetHasher(_Hasher):
    """A hasher that ignores the order of sets. It is slower, as it sees every object."""

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) not in (set, frozenset):
            return None
        members = sorted(map(digest_of, obj))
        if 0 in members:
            raise pickle.PicklingError("a member has no digest")
        return [type(obj), members]


def digest_of(record: Any) -> int:
    """A record's digest; 0 for one that cannot be pickled, or that holds itself."""
    hasher = _Hasher()
    try:
        hasher.dump([record])
        if hasher.may_have_sets:
            (hasher := _SetHasher()).dump([record])
    except Exception:
        return 0
    return hasher.digest.intdigest() or 1
