"""Parsing and showing `HOST:PORT` addresses."""

import ipaddress
import re
from typing import NamedTuple

from adryad.errors import UsageError

MANAGER_PORT = 7470
LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object, name: str, port: int = MANAGER_PORT) -> Address:
        written = str(text).strip()
        match = re.fullmatch(
            r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d{1,5}))?|([\w.%]*:[\w.%]*:[\w:.%]*)", written
        )
        host = (match[1] or match[2] or match[4] or "") if match else ""
        if not match or not written or int(match[3] or 0) > 65535 or not _could_be_looked_up(host):
            raise UsageError(
                f"{name} must be HOST or HOST:PORT, such as 10.0.0.5:{MANAGER_PORT}, not {text!r}"
            )
        return cls(host, int(match[3] or port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _could_be_looked_up(host: str) -> bool:
    try:
        host.encode("idna")
    except UnicodeError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def is_everywhere(host: str) -> bool:
    return ipaddress.ip_address(host).is_unspecified
