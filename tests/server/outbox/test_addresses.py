"""The guard as a pure function: nothing here connects, and no name is looked up."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.server.core.settings import Settings, SetupError
from askonce.server.outbox.addresses import is_public, known_addresses, parse_callback, permits

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254
    172.16.0.1 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1
    fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ff0e::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_special_addresses_are_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize(
    "address", ["11.0.0.1", "172.32.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]
)
def test_ordinary_addresses_are_public(address):
    assert is_public(ip_address(address))


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_changes_nothing(address):
    forms = [f"::ffff:{address}", f"64:ff9b::{address}", (0x2002 << 112) | (int(address) << 80)]
    assert {is_public(IPv6Address(form)) for form in forms} == {is_public(address)}


@pytest.mark.parametrize(
    "host", ["127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "LOCALHOST.", "a.localhost", "①②⑦.0.0.1"]
)
def test_other_spellings_of_loopback_are_recognised(host):
    assert IPv4Address("127.0.0.1") in known_addresses(parse_callback(f"http://{host}/").host)


def test_an_international_name_is_spelled_as_browsers_spell_it():
    assert parse_callback("https://Faß.example./").host == "xn--fa-hia.example"


@pytest.mark.parametrize("host", ["a" * 64, "a..b", "a\u200d.example", "[fe80::1%25eth0]"])
def test_a_host_that_no_resolver_takes_is_refused(host):
    with pytest.raises(ValueError):  # noqa: PT011
        parse_callback(f"http://{host}/")


def allow(folder, setting):
    return Settings.load({"ASKONCE_DATA": str(folder), "ASKONCE_CALLBACK_ALLOW": setting}).callback_allow


def test_the_setting_adds_hosts_and_networks(tmp_path):
    allowed = allow(tmp_path, " Hooks.Internal. , 10.2.3.4/16,[::1],\n")
    assert permits(allowed, "hooks.internal", ip_address("192.168.0.1"))
    assert permits(allowed, "other", ip_address("10.2.0.9"))
    assert permits(allowed, "other", ip_address("::ffff:10.2.0.9"))
    assert permits(allowed, "other", ip_address("::1"))
    assert not permits(allowed, "other", ip_address("10.3.0.9"))
    assert not permits(allowed, "evil.hooks.internal", ip_address("192.168.0.1"))


@pytest.mark.parametrize("entry", ["http://hooks", "hooks:8080", "10.0.0.0/33", "10.0.0", "*", "10.0.0.256"])
def test_a_malformed_setting_is_named(entry, tmp_path):
    with pytest.raises(SetupError, match="ASKONCE_CALLBACK_ALLOW") as raised:
        allow(tmp_path, f"localhost,{entry}")
    assert entry in str(raised.value)


@given(st.text())
def test_a_url_is_refused_or_safe_to_put_in_a_request(rest):
    for url in (f"http://{rest}", f"https://host.example/{rest}"):
        try:
            callback = parse_callback(url)
        except ValueError:
            continue
        assert callback.target.startswith("/")
        assert all("!" <= character <= "~" for character in callback.target + callback.authority)
