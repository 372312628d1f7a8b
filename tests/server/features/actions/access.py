from tests.support.tables import KEYS, PEOPLE

API_IS_FOR = {
    "POST /v1/gates": KEYS,
    "POST /v1/actions/*/reassignment": PEOPLE,
    "GET /v1/gates": PEOPLE | KEYS,
    "POST /v1/actions/*/revocation": PEOPLE | KEYS,
    "POST /v1/actions/*/release": KEYS,
}
BODIES = {"*/reassignment": {"to": ["a@example.com"]}, "*/release": {"worker_id": "w"}}
TAKE_NO_KEY = {"POST /v1/gates"}
