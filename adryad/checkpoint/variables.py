"""The environment variables that checkpointed work may depend on, as the job was given them."""

import os
import re
from collections.abc import Iterable

# A new one of these gives the same answers. `MAX_TOKENS`, `SORT_KEY` and `HMAC_SECRET` are not among them.
_CREDENTIAL = re.compile(r"(API|ACCESS|AUTH|SESSION|BEARER|HF|GITHUB)_?(KEY|TOKEN)(_ID)?$", re.IGNORECASE)
_SETTING = re.compile(r"[\d.]{0,6}|true|false|yes|no|on|off", re.IGNORECASE)
# These differ between shells, machines and batch jobs. They count only where the user's code names them.
_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|SHELL|PATH|HOSTNAME|DISPLAY|WINDOW(ID)?|STY|LINES|COLUMNS|TMPDIR|TEMP|TMP|PS1|TTY"
    r"|INVOCATION_ID|JOURNAL_STREAM|SECURITYSESSIONID|LS_COLORS|SSL_CERT_\w+"
    r"|\w+_CA_BUNDLE|\w+_(NUM_THREADS|PROXY|TTY|PID|SOCK|SESSION_ID)"
    r"|(ADRYAD|XDG|SSH|DBUS|CONDA|CUDA|NVIDIA|SLURM|SLURMD|SRUN|PEX|LD|DYLD|UV|VSCODE|KITTY|GNOME|JPY)_.*"
    r"|(AWS_CONTAINER|AWS_BATCH|ECS_CONTAINER|GITHUB_RUN|RUNNER)_.*|(PYTHON|TMUX|VIRTUAL_ENV|TERM$|TERM_).*",
    re.IGNORECASE,
)

_before_changes: dict[str, str | None] = {}


def is_changing(name: str, *, by_adryad: bool) -> None:
    """What a function or a package sets follows from the rest, and a fresh worker would not have it yet."""
    if by_adryad:
        _before_changes.pop(name, None)
    else:
        _before_changes.setdefault(name, os.environ.get(name))


def given(name: str) -> str | None:
    return _before_changes[name] if name in _before_changes else os.environ.get(name)


def among(names: Iterable[str], *, with_credentials: bool = False) -> dict[str, str]:
    found = {name: given(name) for name in sorted((os.environ.keys() | _before_changes).intersection(names))}
    return {
        name: value
        for name, value in found.items()
        if value is not None and (with_credentials or not is_credential(name))
    }


def all_given() -> dict[str, str]:
    return among(name for name in (*os.environ, *_before_changes) if not is_of_the_session(name))


def is_credential(name: str) -> bool:
    """`USE_API_KEY=1` is not."""
    return bool(_CREDENTIAL.search(name)) and (
        (value := given(name)) is None or not _SETTING.fullmatch(value)
    )


def is_of_the_session(name: str) -> bool:
    return bool(_OF_THE_SESSION.fullmatch(name))
