"""Sets of paths into a record, which say what parts of it are used. Projection pushdown works on these."""

from collections.abc import Iterable

from adryad.expressions.terms import Path, Term

WHOLE: Path = ()


def within(used: Iterable[Path], name: str | int) -> set[Path]:
    """What is used of one field or position. A position from the end could be any."""
    return {
        path[1:] for path in used if not path or path[0] == name or (isinstance(path[0], int) and path[0] < 0)
    }


def through(term: Term, used: set[Path]) -> set[Path]:
    """What an expression reads of its record, to give the `used` parts of its value."""
    if (above := term.path) is not None:
        return {(*above, *path) for path in used} or ({above} if above else set())
    if not term.parts:
        return set(term.paths())
    return {path for name, part in term.parts.items() for path in through(part, within(used, name))}


def top_level_names(used: Iterable[Path]) -> list[str] | None:
    """The columns that a reader must give. None if more is used than named fields."""
    names = {path[0] if path else None for path in used}
    return sorted(map(str, names)) if all(isinstance(name, str) for name in names) else None
