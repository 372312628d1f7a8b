"""Adding passkeys, signing in with them, losing them, and handing out their public keys."""

import json
from hashlib import sha256

import msgspec
import pytest

from askonce.protocol.signatures import ReviewerKeyFile
from askonce.server.embedded import EmbeddedServer
from tests.ops.support import admin as admin_command
from tests.ops.support import succeeds
from tests.server.features.accounts.test_commands import Operator, run
from tests.server.features.actions.test_verdicts import claims_of
from tests.server.features.audit.test_audit import export
from tests.server.features.passkeys.steps import PAGE, add, answer, join, sign_in
from tests.support import accounts
from tests.support.accounts import is_signed_in, new_link, update_user, use_link, works, write
from tests.support.deliveries import Admin
from tests.support.groups import new_group
from tests.support.pages import Visitor, hidden_fields, text_of
from tests.support.passkeys import Authenticator, encode, new_passkey, party_of
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import data, message, new_person, new_source
from tests.support.signing import approve_signed, signed_form


def listed(person):
    return data(person.get("/v1/me/passkeys"))


def logged(server, person):
    rows = server.service.database.read(lambda db: db.execute("SELECT type, data FROM admin_log ORDER BY id"))
    return [kind for kind, facts in rows if person.id in facts and "passkey" in kind]


def test_an_invite_ends_in_a_passkey_that_signs_in_and_no_password(server, person):
    _, device = join(server, person.invite_url)
    assert not data(person.get("/v1/me"))["has_password"]
    [made] = listed(person)
    assert (made["added_after"], made["last_used_at"]) == ("invite", None)
    assert made["fingerprint"].replace(" ", "") == sha256(device.public_key).hexdigest()[:32]
    assert person.email in text_of(sign_in(server, device)[0].get("/account"))
    assert listed(person)[0]["last_used_at"]
    assert "only way to sign in" in message(person.request("DELETE", f"/v1/me/passkeys/{made['id']}"))
    assert is_signed_in(sign_in(server, device)[0])


def test_a_challenge_works_once_in_its_own_browser_on_any_server_for_an_hour(server, person, tmp_path):
    device, settings = new_passkey(server, person, is_synced=True), server.service.settings
    same = {"ASKONCE_SECRET_KEY": settings.secret_key, "ASKONCE_PUBLIC_URL": settings.public_url}

    def signed(browser):
        fields = hidden_fields(browser.get("/sign-in"), "/sign-in/passkey")
        return fields | {"passkey": json.dumps(device.get(fields["challenge"]))}

    def opens(at, cookies, fields):
        browser = Visitor(at)
        browser.cookies.update(cookies)
        page = browser.post("/sign-in/passkey", data=fields)
        assert is_signed_in(browser) != ("open too long" in text_of(page))
        return is_signed_in(browser)

    mine, other = Visitor(server), Visitor(server)
    fields, late = signed(mine), signed(mine)
    carried_off = fields | {"_csrf": signed(other)["_csrf"]}
    assert not opens(server, other.cookies, carried_off)
    for broken in ("", "é", "A", fields["challenge"][::-1]):
        assert not opens(server, mine.cookies, fields | {"challenge": broken})
    with EmbeddedServer(tmp_path, same | {"ASKONCE_DATABASE_URL": settings.database_url}) as second:
        assert opens(second, mine.cookies, fields)
    assert not opens(server, mine.cookies, fields)
    server.advance_clock(3601)
    assert not opens(server, mine.cookies, late)


def test_strangers_the_unverified_and_the_deactivated_stay_out(server, admin, person):
    device, browser = new_passkey(server, person), Visitor(server)
    assert "no account here" in text_of(sign_in(server, Authenticator(*party_of(server)), browser)[1])
    page = answer(browser, "/sign-in", "/sign-in/passkey", lambda it: device.get(it, is_verified=False))
    assert "not verified" in text_of(page)
    assert "JavaScript" in text_of(browser.submit("/sign-in", "/sign-in/passkey"))
    data(update_user(admin, person, is_active=False))
    assert "deactivated" in text_of(sign_in(server, device, browser)[1])
    assert not is_signed_in(browser)


@pytest.mark.parametrize("is_synced", [False, True])
def test_a_count_that_falls_is_refused_unless_the_passkey_is_synced(server, person, is_synced):
    device = new_passkey(server, person, is_synced=is_synced)
    device.count = 7
    owner, _ = sign_in(server, device)
    device.count = 2
    assert is_signed_in(sign_in(server, device)[0]) == is_synced
    assert ("may have been copied" in text_of(owner.get("/"))) != is_synced
    assert logged(server, person) == ([] if is_synced else ["user.passkey_copy_suspected"])
    device.count = 8
    assert is_signed_in(sign_in(server, device)[0])


def test_adding_needs_a_fresh_sign_in_and_its_owner_hears_of_it(server, admin, person):
    browser, owner = use_link(server, person.invite_url), Visitor(server, person)
    page, device = browser.get(PAGE), Authenticator(*party_of(server))
    server.advance_clock(601)
    made = json.dumps(device.create(hidden_fields(page, PAGE)["challenge"]))
    assert "Sign in again first" in text_of(browser.submit(page, PAGE, passkey=made))
    assert listed(person) == []

    with Receiver() as receiver:
        destination = Admin(**vars(admin)).listen(receiver, user_id=person.id)
        browser.submit("/sign-in?again=1", "/sign-in", email=person.email, password=accounts.PASSWORD)
        _, page = add(server, browser, device=device, name="<b>Phone</b>", next=PAGE)
        assert Admin(**vars(admin)).settled(destination, 1) == [("account", "sent")]
        assert listed(person)[0]["fingerprint"] in str(eventually(lambda: receiver.received))
    assert (listed(person)[0]["added_after"], logged(server, person)) == ("password", ["user.passkey_added"])
    assert ("<b>Phone</b>" in text_of(page), "Review this" in text_of(page)) == (True, False)
    browser.get("/account")  # Reading it in one browser hides it from no other.
    assert "“<b>Phone</b>”" in text_of(owner.get("/"))
    owner.get("/account")
    assert "Phone" not in text_of(owner.get("/"))


def test_one_key_cannot_stand_for_two_people(server, admin, person):
    device = new_passkey(server, admin)
    device.raw_id, device.credential_id = b"another id", encode(b"another id")
    _, page = add(server, use_link(server, person.invite_url), device=device)
    assert ("already been added" in text_of(page), listed(person)) == (True, [])


def test_removing_a_passkey_ends_its_sessions_and_nobody_removes_anothers(server, admin, person):
    lost, kept = new_passkey(server, person), new_passkey(server, person)
    (thief, _), (owner, _) = sign_in(server, lost), sign_in(server, kept)
    assert admin.request("DELETE", f"/v1/me/passkeys/{lost.id}").status_code == 404
    owner.submit(PAGE, f"{PAGE}/rename", passkey_id=kept.id, name=" Security  key ")
    path = f"/admin/people/{person.id}"
    Visitor(server, admin).submit(path, f"{path}/passkeys/remove", passkey_id=lost.id)
    assert [one["name"] for one in listed(person)] == ["Security key"]
    assert (is_signed_in(thief), is_signed_in(sign_in(server, lost)[0])) == (False, False)
    assert f"removed by the admin {admin.email}" in text_of(owner.get("/"))


def test_a_reset_link_is_announced_and_replaces_every_way_in(server, admin, person):
    owner, old = join(server, person.invite_url)
    link = new_link(admin, person)
    assert f"A reset link was made by the admin {admin.email}" in text_of(owner.get("/"))
    assert "removes your passkeys" in text_of(Visitor(server).get(link))
    holder, _ = join(server, link)
    assert (is_signed_in(owner), works(person), is_signed_in(sign_in(server, old)[0])) == (False,) * 3
    assert "A reset link was used" in text_of(holder.get("/account"))
    assert "through a reset link" in text_of(Visitor(server, admin).get(f"/admin/people/{person.id}"))
    assert logged(server, person) == ["user.passkey_added", "user.passkey_removed", "user.passkey_added"]


def test_an_admin_who_resets_an_account_and_signs_as_its_owner_shows_in_the_record(server, admin, person):
    join(server, person.invite_url)
    source = new_source(server, require_passkey=True)
    browser, device = join(server, new_link(admin, person))
    server.advance_clock(180)
    path = f"/actions/{(action := source.ask())['id']}"
    browser.post(path, data=signed_form(browser, device, action, answer="approve"))
    how = claims_of(source.read(action)["receipt"])["how"]
    assert (how["signed_in_with"], how["passkey_age_seconds"] // 60) == ("reset", 3)
    words = "signed in by a reset link, and signed with the passkey “Passkey”, added 3 minutes earlier"
    assert words in text_of(Visitor(server, admin).get(path))
    assert words in export(admin, source, format="csv")[-1]["how"]


@pytest.mark.parametrize("is_reset", [False, True])
def test_whoever_loses_a_passkey_is_asked_again_for_the_votes_that_it_signed(server, admin, person, is_reset):
    source, lost = new_source(server, require_passkey=True, required_approvals=2), new_passkey(server, person)
    action = data(approve_signed(person, lost, source.ask()))
    assert action["id"] not in Visitor(server, person).get("/").text
    if is_reset:
        use_link(server, new_link(admin, person))
    else:
        data(write(admin, "DELETE", f"users/{person.id}/passkeys/{lost.id}"))
    assert action["id"] in Visitor(server, person).get("/").text


def test_an_account_whose_last_passkey_was_removed_is_not_taken_for_a_new_one(server, admin, person):
    join(server, person.invite_url)
    data(write(admin, "DELETE", f"users/{person.id}/passkeys/{listed(person)[0]['id']}"))
    join(server, new_link(admin, person))
    assert not works(person)


def test_the_members_whom_a_file_of_keys_leaves_out_are_named(server, admin, person):
    new_passkey(server, person)
    group = new_group(admin, person, keyless := new_person(server))
    result = run(Operator(server).environ, "reviewer-keys", group.upper(), "--json")
    assert [one["email"] for one in json.loads(result.stdout)["keys"]] == [person.email]
    assert (
        result.stderr == f"Left out, so a worker will refuse their approvals: {keyless.email} (no passkey).\n"
    )


def test_every_interface_gives_the_same_file_of_keys(server, admin, person, source, visitor):
    device, operator = new_passkey(server, person), Operator(server)
    own = person.get("/v1/me/reviewer-keys").json()
    file = msgspec.convert(own, ReviewerKeyFile)
    assert (file.rp_id, file.origin) == party_of(server)
    assert [(one.user_id, one.public_key) for one in file.keys] == [(person.id, encode(device.public_key))]
    assert own == visitor.get(f"{PAGE}/reviewer-keys").json()
    assert own == Visitor(server, admin).get(f"/admin/people/{person.id}/reviewer-keys").json()
    assert own == admin.get("/v1/admin/reviewer-keys", people=person.email.upper()).json()
    assert operator.gets("reviewer-keys", person.email, "--source", source.name)["source_ids"] == [source.id]
    assert "has no passkey" in operator.fails("reviewer-keys", person.email, admin.email)
    assert "no group" in operator.fails("reviewer-keys", "group:nobody")
    assert "more than" in operator.fails("reviewer-keys", person.email, "--approvals", "2")
    strict, other = new_source(server, required_approvals=2), new_person(server)
    new_passkey(server, other)
    names = {"people": f"{person.id},{other.id}", "sources": f"{source.id},{strict.id}"}
    files = [
        admin.get("/v1/admin/reviewer-keys", **names, **more) for more in ({}, {"required_approvals": 1})
    ]
    assert [msgspec.convert(one.json(), ReviewerKeyFile).required_approvals for one in files] == [2, 1]
    assert listed(person)[0]["fingerprint"] in operator.says("list-passkeys", person.email)
    operator.says("remove-passkey", person.email, device.id)
    assert listed(person) == []


def test_a_restore_brings_a_passkey_back_and_says_so(database_url, tmp_path):
    with EmbeddedServer(tmp_path / "old") as server:
        _, device = join(server, (person := new_person(server)).invite_url)
        [made] = listed(person)
        succeeds(admin_command("backup", tmp_path / "backup", ASKONCE_DATA=tmp_path / "old"))
    settings = {"ASKONCE_DATA": str(tmp_path / "new"), "ASKONCE_DATABASE_URL": database_url}
    said = succeeds(admin_command("restore", tmp_path / "backup", **settings)).stdout
    assert (f"passkey …{made['fingerprint'][-4:]}" in said, made["id"] in said) == (True, True)
    with EmbeddedServer(tmp_path / "new", settings) as server:
        device.origin = party_of(server).origin
        assert is_signed_in(sign_in(server, device)[0])


def test_a_move_keeps_passkeys(postgres, tmp_path):
    with EmbeddedServer(tmp_path) as server:
        _, device = join(server, (person := new_person(server)).invite_url)
        sign_in(server, device)
        before = listed(person)
    succeeds(admin_command("move", url := postgres.new_database(), ASKONCE_DATA=tmp_path))
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": url}) as server:
        assert listed(person.at(server.url)) == before
        device.origin, device.count = party_of(server).origin, 0
        assert "may have been copied" in text_of(sign_in(server, device)[1])
        assert is_signed_in(sign_in(server, device)[0])


def test_a_token_that_the_operator_makes_is_announced(server, person):
    Operator(server).says("add-token", person.email)
    assert "A token that acts as you was made by the server's operator" in text_of(
        Visitor(server, person).get("/")
    )
