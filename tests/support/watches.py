"""A watched job, as its owner and as itself."""

from datetime import datetime

from tests.support.server import data, http, unique

ALL = "/v1/source/watches"
MINUTE, HOUR, DAY = 60, 3600, 86400


def create(source, key=None, **fields):
    has_schedule = fields.keys() & {"schedule_type", "cron_expression", "on_calendar"}
    schedule = {} if has_schedule else {"interval_seconds": HOUR}
    return source.post(ALL, {"name": unique("backup"), **schedule, **fields}, key=key)


def advance_to(server, when):
    """Jump to the next moment at which the server's clock reads this ISO time."""
    now_ms = server.service.database.read(lambda db: db.now_ms())
    ahead = datetime.fromisoformat(when).timestamp() - now_ms / 1000
    assert ahead > 0
    server.advance_clock(ahead)


def stay_away(server, seconds):
    """Jump ahead, as if no server had run meanwhile."""

    def jump(tx):
        tx.lock(["uptime"])
        tx.execute("UPDATE uptime SET seen_at_ms = seen_at_ms - ?", seconds * 1000)
        server.advance_clock(seconds, run_timers=False)

    server.service.database.transact(jump)


class Job:
    def __init__(self, source, **fields):
        self.source, self.made = source, data(create(source, **fields), 201)
        self.id, self.name, self.url = self.made["id"], self.made["name"], self.made["heartbeat_url"]
        self.path = f"{ALL}/{self.id}"

    def send(self, signal="", output=b""):
        answer = http().post(f"{self.url}/{signal}", content=output)
        assert answer.status_code == 204, answer.text
        return self

    def report(self, signal, **fields):
        return data(
            self.source.post("/v1/source/heartbeats", {"name": self.name, "signal": signal, **fields})
        )

    def do(self, step):
        return data(self.source.post(f"{self.path}/{step}"))

    def __getitem__(self, field):
        return data(self.source.get(self.path))[field]

    def history(self):
        return data(self.source.get(f"{self.path}/history"))

    def incidents(self):
        """Newest first."""
        return data(self.source.get("/v1/source/actions", dedupe_key=f"incident:{self.id}"))
