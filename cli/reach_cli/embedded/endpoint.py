"""A server's ports and password, remembered in its folder."""

import random
import secrets
import socket
from pathlib import Path

import msgspec

from reach_cli.embedded.errors import EmbeddedError
from reach_cli.embedded.files import write_private_file

HOST = "127.0.0.1"


class Endpoint(msgspec.Struct):
    ports: list[int]
    password: str


def choose_endpoint(file: Path, port_ranges: tuple[range, ...]) -> Endpoint:
    """Keep the password and every port that is still free; take each other port from its range."""
    if file.exists():
        endpoint = _read(file)
        endpoint.ports = [
            port if _is_free(port) else _free_port(ports)
            for port, ports in zip(endpoint.ports, port_ranges, strict=True)
        ]
    else:
        endpoint = Endpoint([_free_port(ports) for ports in port_ranges], secrets.token_hex(24))
    write_private_file(file, msgspec.json.encode(endpoint).decode())
    return endpoint


def _read(file: Path) -> Endpoint:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Endpoint)
    except msgspec.DecodeError as error:
        raise EmbeddedError(f"{file} is damaged: {error}. Delete it to get new ports and a new password.") from error


def _free_port(ports: range) -> int:
    for port in random.sample(ports, len(ports)):
        if _is_free(port):
            return port
    raise EmbeddedError(f"No port from {ports[0]} to {ports[-1]} is free on {HOST}. Stop what holds them.")


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
