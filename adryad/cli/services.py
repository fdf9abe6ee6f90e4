"""Start-up that `adryad manager` and `adryad daemon` share: settings, file limits and logging."""

from collections.abc import Callable
from typing import Any

from adryad import platform
from adryad.client import terminal
from adryad.settings import Settings, resolve


def prepare(options: dict[str, Any]) -> tuple[Settings, Callable[[str], None]]:
    """Returns the settings, and how to speak."""
    settings = resolve(options)
    platform.allow_open_files()  # Each peer takes a descriptor.
    return settings, (lambda text: None) if settings.quiet else terminal.say
