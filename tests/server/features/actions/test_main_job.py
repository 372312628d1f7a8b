import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.server import ServerProcess, data, refusal


def test_ask_merge_decide_and_report_across_a_crash(tmp_path, database_url):
    with ServerProcess(tmp_path / "data", ASKONCE_DATABASE_URL=database_url) as server:
        source, person = server.source(), server.person()
        first = data(source.create(key="run-1", dedupe_key="prod"), 201)
        merged = data(source.create(key="run-2", dedupe_key="prod", title="Ship build 43?"), 200)
        assert (merged["id"], merged["occurrence_count"]) == (first["id"], 2)

        server.kill()
        server.start()

        assert data(source.create(key="run-1", dedupe_key="prod"), 201) == first | {"idempotent_replay": True}
        assert refusal(person.decide(first, "approve")) == (409, "ACTION_CHANGED")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(source.read, merged, wait_seconds=30)
            data(person.decide(merged, "approve"))
            assert waiting.result()["resolution_option_id"] == "approve"
        data(source.report(merged), 201)

        assert server.stop() in (0, -signal.SIGTERM)
        server.start()
        assert source.read(merged)["outcome"]["status"] == "success"
        assert (tmp_path / "data").stat().st_mode & 0o777 == 0o700
        assert (tmp_path / "data" / "secret.key").stat().st_mode & 0o777 == 0o600
