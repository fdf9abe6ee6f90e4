"""Where a cluster's processes run: on loopback, or each in a network namespace of its own."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

_SWITCH = "switch"


class Loopback:
    def address(self, host: str) -> str:
        return "127.0.0.1"

    def inside(self, host: str) -> list[str]:
        """The words that run a command on this host."""
        return []


class Namespaces(Loopback):
    """Hosts on one bridge, with no route out. The namespaces have no names, so they end with this process."""

    def __init__(self, hosts: Sequence[str], stack: ExitStack) -> None:
        self._hosts = list(hosts)
        self._holders = {host: _hold_namespace(stack) for host in (_SWITCH, *hosts)}
        switch = ["link add name bridge0 type bridge", "link set dev bridge0 up"]
        for number, host in enumerate(hosts):
            switch.append(f"link add name port{number} type veth peer name eth0 netns {self._holders[host]}")
            switch.append(f"link set dev port{number} master bridge0 up")
        self._feed(_SWITCH, "ip -batch -", *switch)
        for host in hosts:
            address = f"address add {self.address(host)}/24 dev eth0"
            self._feed(host, "ip -batch -", address, "link set dev eth0 up", "link set dev lo up")

    def address(self, host: str) -> str:
        return f"10.77.0.{self._hosts.index(host) + 1}"

    def inside(self, host: str) -> list[str]:
        return ["nsenter", f"--target={self._holders[host]}", "--net"]

    @contextmanager
    def cut(self, one: str, other: str, name: str) -> Iterator[None]:
        """Packets are dropped as they arrive, so neither sender is told."""
        for here, there in ((one, other), (other, one)):
            rule = f"type filter hook input priority 0; ip saddr {self.address(there)} drop;"
            self._feed(here, "nft -f -", f"table ip {name} {{ chain arriving {{ {rule} }}; }}")
        try:
            yield
        finally:
            for here in (one, other):
                self._feed(here, "nft -f -", f"delete table ip {name}")

    def _feed(self, host: str, command: str, *lines: str) -> None:
        words = [*self.inside(host), *command.split()]
        subprocess.run(words, input="\n".join([*lines, ""]), text=True, check=True, start_new_session=True)


def _hold_namespace(stack: ExitStack) -> int:
    """The id of a process that stays in a new namespace until its input closes."""
    pipe = subprocess.PIPE
    command = ["unshare", "--net", "sh", "-c", "echo; read _"]
    holder = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True))
    assert holder.stdout
    if not holder.stdout.readline():  # Until it speaks, it may still be in the machine's own namespace.
        raise PermissionError("cannot make a network namespace")
    return holder.pid
