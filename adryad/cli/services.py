"""What `adryad manager` and `adryad daemon`, a cluster's long-lived processes, both do first."""

import resource
from collections.abc import Callable
from typing import Any

from adryad.client import terminal
from adryad.settings import Settings, resolve


def prepare(options: dict[str, Any]) -> tuple[Settings, Callable[[str], None]]:
    """Returns the settings, and how to speak."""
    settings = resolve(options)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Each peer takes a descriptor.
    return settings, (lambda text: None) if settings.quiet else terminal.say
