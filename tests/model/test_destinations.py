"""Which addresses and URLs an agent may name. Nothing here opens a socket."""

import pytest

from agent_reach.errors import ReachError
from reach_core.model.destinations import Destinations

INTERNAL_V4 = [
    *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.1", "168.63.129.16", "169.254.169.254", "172.16.0.1"),
    *("192.0.0.192", "192.168.1.1", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
]
INTERNAL_V6 = [
    "::",
    "::1",
    "::10.0.0.1",
    "fd00:ec2::254",
    "fe80::1%eth0",
    "fec0::1",
    "ff0e::1",
    "2002:a00:1::",
    "2001::1",
]
UNLISTED = Destinations([])


def refusal(destinations, url):
    try:
        destinations.check_url(url)
    except ReachError as error:
        return error.code
    return None


@pytest.mark.parametrize("wrapping", ["", "::ffff:", "64:ff9b::"])
def test_an_ipv4_address_is_judged_alike_in_any_wrapping(wrapping):
    assert [address for address in INTERNAL_V4 if UNLISTED.allows_address(wrapping + address)] == []
    assert UNLISTED.allows_address(wrapping + "93.184.216.34")


def test_only_global_ipv6_addresses_pass():
    assert [address for address in [*INTERNAL_V6, "", "example.com"] if UNLISTED.allows_address(address)] == []
    assert UNLISTED.allows_address("2606:2800:220:1::1")


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "[::1]", "LOCALHOST.", "a.localhost"]
)
def test_any_spelling_of_loopback_is_forbidden(host):
    assert refusal(UNLISTED, f"http://{host}:8080/hook") == "forbidden"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "file:///x",
        "http://",
        "http://a:99999",
        "http://[",
        "http://u:p@a.com",
        "http://a.com\\@b",
        "http://a.com/\n",
    ],
)
def test_what_is_no_plain_http_url_is_a_bad_request(url):
    assert refusal(UNLISTED, url) == "bad_request"


def test_a_name_is_left_for_connect_time():
    assert refusal(UNLISTED, "https://hooks.example.com/a?b=c") is None


def test_the_operator_lists_names_ports_and_networks():
    listed = Destinations(["*.Corp.example", "10.9.9.9:443", "10.1.0.0/16"])
    assert listed.lists("hooks.corp.example", 80) and not listed.lists("hooks.corp.example.net", 80)
    assert listed.allows_address("::ffff:10.1.2.3") and not listed.allows_address("10.2.0.1")
    urls = ["http://10.9.9.9:443", "https://10.9.9.9", "http://10.9.9.9", "http://10.1.0.1", "http://localhost"]
    assert [refusal(listed, url) for url in urls] == [None, None, "forbidden", None, "forbidden"]
    assert refusal(Destinations(["127.0.0.1"]), "http://localhost:8080") is None
