import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.server.features.accounts.rules.claims import MOST_GROUPS, groups_for, values_of


@pytest.mark.parametrize(
    ("claims", "name", "values"),
    [
        ({"groups": ["/finance", "/eu/finance"]}, "groups", ("/eu/finance", "/finance")),
        ({"realm_access": {"roles": ["approver"]}}, "realm_access.roles", ("approver",)),
        ({"resource_access": {"ask.once": {"roles": ["a"]}}}, "resource_access.ask.once.roles", ("a",)),
        ({"https://example.com/groups": ["a"]}, "https://example.com/groups", ("a",)),
        ({"groups": "Finance, Europe"}, "groups", ("Finance, Europe",)),
        ({"groups": [7, True, None, {"name": "a"}, ["b"], "", "c\nfinance", "d\0"]}, "groups", ("7",)),
        ({"groups": {"finance": False}}, "groups", ()),
        ({"groups": []}, "groups", ()),
        ({"groups": None}, "groups", None),
        ({"realm_access": "roles"}, "realm_access.roles", None),
        ({}, "groups", None),
    ],
)
def test_the_shapes_that_providers_send(claims, name, values):
    assert values_of(claims, name) == values


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("ab \n\r\x0b\x85\u2028", max_size=4)))
def test_no_value_turns_into_another_when_stored_by_line(sent):
    values = values_of({"groups": sent}, "groups")
    assert tuple("\n".join(values).splitlines()) == values
    assert set(values) <= set(sent)


def test_a_value_matches_letter_for_letter_and_groups_kept_by_hand_come_first():
    followed = {"group:a": "finance", "group:b": "/finance", "group:c": "Finance"}
    assert groups_for(["group:a", "group:z"], followed, ["/finance"]) == ("group:b", "group:z")
    many = groups_for(["group:z"], {f"group:{n}": "x" for n in range(200)}, ["x"])
    assert (len(many), "group:z" in many) == (MOST_GROUPS, True)
