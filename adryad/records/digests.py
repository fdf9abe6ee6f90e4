"""A number for a record, by which another attempt or another run can know it again."""

import pickle
from functools import lru_cache
from typing import Any

import xxhash

from adryad.records import classes


@lru_cache(maxsize=256)
def _of_class(cls: type) -> bytes:
    from adryad.records.fingerprints import Fingerprint

    return Fingerprint(cls).of_value()


class _Hasher(pickle.Pickler):
    def __init__(self) -> None:
        self.digest = xxhash.xxh3_64()
        super().__init__(self, 5)
        self.fast = (
            True  # Without its memo, equal values give equal bytes, whichever of their parts are shared.
        )

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def reducer_override(self, obj: Any) -> Any:
        return (
            (bytes, (_of_class(obj),)) if isinstance(obj, type) and classes.token_of(obj) else NotImplemented
        )


def digest_of(record: Any) -> int:
    """0 for one that cannot be pickled, or that holds itself."""
    hasher = _Hasher()
    try:
        hasher.dump([record])
    except Exception:
        return 0
    return hasher.digest.intdigest() or 1
