"""Gates that shared a dedupe key under 0.1.0, which let them run in any order, form lines."""

from tests.support import released
from tests.support.server import OPTIONS, ServerProcess, data, refusal


def test_a_stale_approval_is_withdrawn_and_a_later_one_waits_its_turn(tmp_path):
    def approved(key, line):
        asked = source.ask(options=OPTIONS, gate={"key": key}, dedupe_key=line)
        return data(person.decide(asked, "approve"))

    with ServerProcess(tmp_path / "data", program=released.askonce()) as old:
        source, person = old.source(), old.person()
        stale, running, waiting = (approved(key, "prod") for key in ("build-1", "build-2", "build-3"))
        data(source.claim(running, lease_seconds=3600), 201)

    with ServerProcess(tmp_path / "data") as new:
        source = source.at(new.url)
        assert source.read(stale)["withdrawal"]["superseded_by"] == running["id"]
        assert refusal(source.claim(stale)) == (409, "NOT_APPROVED")
        assert source.gate("build-1", 2, dedupe_key="prod")["state"] == "superseded"
        assert refusal(source.claim(waiting)) == (409, "LINE_BUSY")
        data(source.report(running, worker_id="worker-1"), 201)
        data(source.claim(waiting), 201)
