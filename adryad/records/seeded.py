"""Seed detection for the global generators of `random` and NumPy, neither of which notes a seeding."""

import random
import sys
from functools import lru_cache

_WORDS = 624  # In the state of a Mersenne Twister.
_FRESH = 0x8000_0000  # Seeding leaves this as the first.
_MASK = 0xFFFF_FFFF
_WORDS_IN_A_STRETCH = 1 << 12
_MOST_STRETCHES = 1 << 11

Words = tuple[int, ...]

# The last state known to stem from the system's entropy. Until it is examined, that at adryad's import.
_unseeded: Words | None = vars(sys.modules["adryad"])["_random_at_import"][1]
_is_examined = False
_is_in_doubt = False


def _is_fresh(words: Words) -> bool:
    return words[0] == _FRESH and words[_WORDS] == _WORDS


@lru_cache(maxsize=2)
def _has_short_key(words: Words) -> bool:
    """Undo `init_by_array`. The system's key fills the state, and a shorter one is repeated in it."""

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor & _MASK

    initial = [19650218]
    for place in range(1, 256):
        initial.append(spread(initial[-1], 1812433253) + place & _MASK)
    mixed = [words[place] + place & _MASK ^ spread(words[place - 1], 1566083941) for place in range(256)]
    key = [mixed[at] - (initial[at] ^ spread(mixed[at - 1], 1664525)) & _MASK for at in range(4, 256)]
    return len(set(key)) < len(key) - 1


def _leads_to(earlier: Words, later: Words) -> bool:
    """Whether some millions of draws, or fewer, lead from one state to the other."""
    one, other = random.Random(0), random.Random(0)
    one.setstate((3, earlier, None))
    other.setstate((3, later, None))
    wanted, drawn = other.randbytes(16), b""
    stretches = (one.randbytes(4 * _WORDS_IN_A_STRETCH) for _ in range(_MOST_STRETCHES))
    return any(wanted in (drawn := drawn[-16:] + stretch) for stretch in stretches)


def python_is_seeded() -> bool:
    global _unseeded, _is_examined, _is_in_doubt
    if _unseeded and not _is_examined:
        _is_examined, _is_in_doubt = True, not _is_fresh(_unseeded)
        _unseeded = None if _is_in_doubt or _has_short_key(_unseeded) else _unseeded
    if (words := random.getstate()[1]) != _unseeded:
        if _is_fresh(words):
            _unseeded, _is_in_doubt = None if _has_short_key(words) else words, False
        elif _unseeded:
            _unseeded = words if _leads_to(_unseeded, words) else None
    return _unseeded is None


def is_in_doubt() -> bool:
    """Whether `random` was drawn from before adryad was imported, and so is only taken to be seeded."""
    return _is_in_doubt


def numpy_is_seeded() -> bool:
    numpy_random = sys.modules.get("numpy.random")
    return numpy_random is not None and numpy_random.get_bit_generator().seed_seq is None
