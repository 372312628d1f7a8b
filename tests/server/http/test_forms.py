"""What every form gets from the shared machinery, shown on a small page that uses all of it."""

from typing import Annotated

import pytest
from msgspec import UNSET, Meta, UnsetType, structs

from askonce.protocol.errors import invalid
from askonce.protocol.fields import Input, Name
from askonce.server.app import FEATURES
from askonce.server.core.callers import PEOPLE
from askonce.server.embedded import EmbeddedServer
from askonce.server.feature import Feature
from askonce.server.http.pages import forms
from askonce.server.http.pages.route import PageRoute
from tests.support.pages import Html, text_of

TEMPLATE = """
{% extends "base.html" %}{% import "ui.html" as ui %}
{% block title %}Oven{% endblock %}
{% block main %}
{% if token %}{% call ui.secrets({"Token": token}) %}<p>Copy it now.</p>{% endcall %}{% endif %}
{% if oven.name != "gone" %}
{% call(form) ui.form(request, "/oven", edits=true) %}
  {{ form.field("name", "Name", oven.name) }}
  {{ form.field("heat", "Heat", oven.heat, type="number") }}
  {{ form.select("fuel", "Fuel", [("gas", "Gas"), ("wood", "Wood")], oven.fuel) }}
  {{ form.checks("racks", "Racks", [("top", "Top", none), ("low", "Low", none)], oven.racks) }}
  {{ form.check("fan", "Fan", oven.fan) }}
  <button>Save</button>
{% endcall %}
{% endif %}
{{ ui.button(request, "/oven/off", "Turn off", id="one") }}
{% endblock %}
"""


class Change(Input):
    name: Name | UnsetType = UNSET
    heat: Annotated[float, Meta(le=2000)] | UnsetType = UNSET
    fuel: str | UnsetType = UNSET
    racks: list[str] | UnsetType = UNSET
    fan: bool | UnsetType = UNSET


OVEN = {}


async def oven_page(request):
    token = request.query.get("token")
    return request.render("ovens/oven.html", oven=OVEN, token=token and await forms.secret(request, token))


def require_rack(racks):
    if not racks:
        raise invalid("racks", "tick at least one.")


@forms.refused_on(oven_page)
async def save(request):
    form = request.form
    typed = {name: form.text(name) for name in ("name", "heat", "fuel")}
    typed |= {"racks": form.all("racks"), "fan": "fan" in form}
    change = forms.parse(request, Change, forms.edited(form, typed), racks=require_rack)
    forms.require_current(form, name=OVEN["name"])
    if change.fuel == "wood" and (asking := forms.ask_first(request, "Burn wood?", ["It smokes."], "Burn")):
        return asking
    OVEN.update({name: value for name, value in structs.asdict(change).items() if value is not UNSET})
    return request.redirect("/oven", notice="Saved.")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feature") / "ovens"
    (folder / "templates").mkdir(parents=True)
    (folder / "templates" / "oven.html").write_text(TEMPLATE)
    pages = [PageRoute("GET", "/oven", oven_page, PEOPLE), PageRoute("POST", "/oven", save, PEOPLE)]
    with EmbeddedServer(folder.parent, {}, [*FEATURES, Feature(pages=pages, folder=folder)]) as started:
        yield started


@pytest.fixture(autouse=True)
def oven():
    OVEN.update(name="Old", heat=180, fuel="gas", racks=["top"], fan=True)


def test_every_problem_stands_beside_its_field_with_what_was_typed(visitor):
    page = visitor.fill("/oven", "/oven", name="", heat="2 or 3", fuel="wood", racks=[], fan=[])
    html = Html(page.text)
    assert page.status_code == 422
    assert html.problems == {
        "name": "This is blank; give some text.",
        "heat": "This must be one number, with no unit or words, such as 12.5 or 12,5.",
        "racks": "Tick at least one.",
    }
    assert html.entries["/oven"] == {"name": [""], "heat": ["2 or 3"], "fuel": ["wood"]}
    assert (
        Html(visitor.fill(page, "/oven", heat="2 001").text).problems["heat"] == "This must be at most 2000."
    )


def test_a_stale_page_changes_only_what_was_edited_even_after_a_refusal(visitor):
    stale = visitor.get("/oven")
    OVEN.update(name="Theirs", racks=["top", "low"], fan=False)
    refused = visitor.fill(stale, "/oven", heat="hot")
    assert "Saved." in text_of(visitor.fill(refused, "/oven", heat="12,50"))
    assert OVEN == {"name": "Theirs", "heat": 12.5, "fuel": "gas", "racks": ["top", "low"], "fan": False}


def test_an_edit_that_would_undo_another_is_refused_once(visitor):
    stale = visitor.get("/oven")
    OVEN.update(name="Theirs")
    refused = visitor.fill(stale, "/oven", name="Mine")
    assert ("It is now “Theirs”" in Html(refused.text).problems["name"], OVEN["name"]) == (True, "Theirs")
    visitor.fill(refused, "/oven")
    assert OVEN["name"] == "Mine"


def test_what_was_typed_is_shown_when_its_form_has_gone_or_is_out_of_date(visitor):
    stale = visitor.get("/oven")
    OVEN.update(name="gone")
    for change in ({}, {"_csrf": "from an earlier session"}):
        page = visitor.fill(stale, "/oven", name="My words", **change)
        assert "What you typed, which was not recorded: Name My words" in text_of(page)
    visitor.headers["Sec-Fetch-Site"] = "cross-site"
    assert "My words" not in visitor.fill(stale, "/oven", name="My words").text


def test_a_warning_comes_before_the_change(visitor):
    asking = visitor.fill("/oven", "/oven", fuel="wood", racks=["top", "low"])
    assert ("It smokes." in text_of(asking), OVEN["fuel"]) == (True, "gas")
    visitor.fill(asking, "/oven")
    assert (OVEN["fuel"], OVEN["racks"]) == ("wood", ["top", "low"])


def test_a_secret_that_has_ended_is_not_shown_as_new(visitor, person):
    live, dead = (text_of(visitor.get("/oven", params={"token": person.secret + end})) for end in ("", "0"))
    assert f"Copy it now. Token {person.secret}" in live
    assert ("no longer works" in dead, person.secret in dead, "Copy it now" in dead) == (True, False, False)
