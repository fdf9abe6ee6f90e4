"""Formatting sizes, counts and durations for people."""


def amount(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if number >= size:
            return f"{number / (1e3 if suffix == 'k' else size):.1f}{suffix}"
    return f"{number:,.0f}"


def size(count: float) -> str:
    power = min(4, max(0, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:.{bool(power):d}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def title(stage: str) -> str:
    """Without the steps that adryad adds to move records, so that the user's own fit."""
    steps = [
        each
        for each in stage.split(" | ")
        if not each.startswith(("shuffle", "hashing by", "ranging by", "pair "))
    ]
    return " | ".join(steps) or stage


def inert(text: str) -> str:
    """Users name steps and files, and their text must not steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
