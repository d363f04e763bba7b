"""Which hosts and addresses the network grants admit. No I/O."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

_TRANSLATED = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Some versions of `ipaddress` call these global: protocol assignments, and a cloud's host agent.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def literal(host: str) -> Address | None:
    try:
        address = ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def spelled(host: str, port: int | str) -> str:
    """As a grant would be written."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = IPv4Address(int(address) & 0xFFFFFFFF) if address in _TRANSLATED else address.sixtofour
        return is_public(inner) if inner else address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and not any(address in each for each in _INTERNAL)


class Endpoints:
    def __init__(self, grants: Iterable[str]) -> None:
        self._grants = [grant.rpartition(":")[::2] for grant in grants]

    def names(self, host: str, port: int | None) -> bool:
        """Whether a grant covers this host, on this port or, for None, on any. Only then is it resolved."""
        address = literal(host)
        for pattern in self._hosts(port):
            if pattern == "*" or (address is not None and literal(pattern) == address):
                return True
            if address is None and (pattern == host or (pattern[0] == "*" and host.endswith(pattern[1:]))):
                return True
        return False

    def admits(self, host: str, port: int, resolved: str) -> bool:
        """Whether to connect to one address that `host` resolved to."""
        address = literal(resolved)
        if address is None or not self.names(host, port):
            return False
        return is_public(address) or any(literal(pattern) == address for pattern in self._hosts(port))

    def _hosts(self, port: int | None) -> list[str]:
        grants = self._grants
        return [
            host.rstrip(".") for host, ports in grants if port is None or ports == "*" or int(ports) == port
        ]
