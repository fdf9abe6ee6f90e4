"""Salted, slow digests for fingerprints that may cover a weak secret, so that guesses cost dearly."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

_SUGGESTS_A_SECRET = re.compile(
    r"PASSW|PASSPHRASE|SECRET|CREDENTIAL|PEPPER|SALT|(TOKEN|KEY|_PASS|_PWD|\bPIN)\b|PWD=|://[^/\s]*:[^/\s]*@",
    re.IGNORECASE,
)


class Secret(str):
    """A quick digest, which must stay in memory."""

    __slots__ = ()


def guarded(digest: str, words: Iterable[str]) -> str:
    """The digest of something that holds these names and strings."""
    text = "\n".join(words)
    is_secret = _SUGGESTS_A_SECRET.search(text) or any(
        len(value) > 2 and _SUGGESTS_A_SECRET.search(name) and value in text
        for name, value in os.environ.items()
    )
    return Secret(digest) if is_secret else digest


@lru_cache(maxsize=1024)
def _stretched(digest: str, salt: str) -> str:
    return hashlib.scrypt(digest.encode(), salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=16).hex()


def sealed(digests: Mapping[str, Any], salt: str) -> dict[str, Any]:
    return {name: _stretched(each, salt) if type(each) is Secret else each for name, each in digests.items()}


def matches(stored: Any, now: Any, salt: str) -> bool:
    return bool(stored == now or (type(now) is Secret and stored == _stretched(now, salt)))
