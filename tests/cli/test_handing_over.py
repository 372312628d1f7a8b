from tests.support.server import new_person


def test_a_question_is_passed_on(box, cli):
    other, action = new_person(box.server), box.client.create("Ship?", options=["approve", "reject"])
    result = cli("reassign", action.id, "--to", other.email, "--reason", "Theirs", key=box.token)
    assert result.stdout == f"{action.id} is now with {other.email}.\n"
    assert [one.email for one in box.client.get(action).reassigned_to] == [other.email]


def test_a_stand_in_is_named_listed_and_ended(box, cli):
    other = new_person(box.server)
    assert cli("stand-in", other.email, key=box.token).exit_code == 2
    named = cli("stand-in", other.email, "--starts-in", "1d", "--for", "14d", key=box.token)
    assert named.stdout.startswith(f"{other.email} stands in for {box.reviewer.email} from ")
    assert cli("stand-in", key=other.secret).stdout == named.stdout
    [absence] = box.reviewer.client.absences()
    assert (absence.ends_at - absence.starts_at).days == 14
    assert cli("stand-in", "--end", key=box.token).exit_code == 0
    assert box.reviewer.client.absences() == []
