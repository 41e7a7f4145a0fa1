"""Where an agent may have the broker send requests: public addresses, and whatever the operator lists."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from agent_reach.errors import ReachError
from reach_core.model.patterns import matcher

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Internal although `is_global` may say otherwise: protocol assignments, and Azure's host services.
_ALSO_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))
_LOOPBACK = ("127.0.0.1", "::1")
ADVICE = "use a public address, or have the operator add the host to callback_hosts (REACH_CALLBACK_HOSTS)"


class Destinations:
    def __init__(self, callback_hosts: Sequence[str]) -> None:
        self._names = matcher(host.lower() for host in callback_hosts)
        self._networks = []
        for host in callback_hosts:
            with suppress(ValueError):
                self._networks.append(ip_network(host, strict=False))

    def lists(self, host: str, port: int | None) -> bool:
        """Whether the operator vouches for the name, whatever it resolves to."""
        return self._names(host) or self._names(f"{host}:{port}")

    def allows_address(self, text: str) -> bool:
        try:
            address = _unwrapped(ip_address(text))
        except ValueError:
            return False
        return _is_public(address) or any(address in network for network in self._networks)

    def check_url(self, url: str, field: str = "callback_url") -> None:
        """Refuse what can be refused without a look-up. Names are checked again when they are dialled."""
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError as error:
            raise ReachError("bad_request", f"{field} is not a URL: {error}") from None
        if parts.scheme not in ("http", "https") or not host or not url.isprintable() or " " in url or "\\" in url:
            raise ReachError("bad_request", f"{field} must be an http:// or https:// URL")
        if parts.username is not None:
            raise ReachError("bad_request", f"{field} must hold no password; verify the signature instead")
        last_label = host.rstrip(".").rpartition(".")[2]
        is_address = ":" in host or last_label[:1].isdigit()
        addresses = (host,) if is_address else _LOOPBACK if last_label == "localhost" else ()
        internal = addresses and not any(map(self.allows_address, addresses))
        if internal and not self.lists(host, port or (443 if parts.scheme == "https" else 80)):
            raise ReachError("forbidden", f"{field} points at {host}, which is not public; {ADVICE}")


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address inside an IPv6 one, since that is where the packets end up."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    in_range = address in _GLOBAL_UNICAST if address.version == 6 else all(address not in n for n in _ALSO_INTERNAL)
    return in_range and address.is_global and not address.is_multicast
