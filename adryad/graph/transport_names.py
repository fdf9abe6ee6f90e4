"""The registry of transports that `via` can name. It reads only their classes' attributes."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

from adryad.errors import GraphError

_BUILT_IN = {
    "file": "adryad.transports.file:FileTransport",
    "tcp": "adryad.transports.tcp:TcpTransport",
    "shm": "adryad.transports.shm:SharedMemoryTransport",
}


@cache
def transport_class(name: str) -> Any:
    if name in _BUILT_IN:
        return resolve_name(_BUILT_IN[name])
    from importlib.metadata import entry_points

    added = entry_points(group="adryad.transports")
    if name not in added.names:
        known = ", ".join(map(repr, [*_BUILT_IN, *sorted(added.names)]))
        raise GraphError(
            f"there is no transport {name!r}. Use one of {known}, "
            "or install a package that adds it to the entry points `adryad.transports`"
        )
    found = added[name].load()
    if not (isinstance(found, type) and hasattr(found, "streams")):
        raise GraphError(f"the entry point {added[name].value} must be a subclass of `transports.Transport`")
    return found
