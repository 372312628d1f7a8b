from tests.support.tables import KEYS, PEOPLE

API_IS_FOR = {
    "POST /v1/gates": KEYS,
    "GET /v1/gates": PEOPLE | KEYS,
    "POST /v1/actions/*/revocation": PEOPLE | KEYS,
    "POST /v1/actions/*/release": KEYS,
}
TAKE_NO_KEY = {"POST /v1/gates"}
BODIES = {"*/release": {"worker_id": "w"}}
