from tests.support.tables import ADMIN, ANYONE, KEYS

API_IS_FOR = {"* /hb/*": ANYONE, "* /v1/source/watches*": KEYS, "POST /v1/source/heartbeats": KEYS}
PAGES_ARE_FOR = {
    "* /watches/new": ADMIN,
    "POST /watches/{watch_id}": ADMIN,
    "* /watches/*/rotate": ADMIN,
    "POST /watches/*/archive": ADMIN,
}
TAKE_NO_KEY = {"POST /hb/{token}", "POST /hb/{token}/{signal}"}
BODIES = {
    "POST /v1/source/watches": {"name": "n"},
    "POST /v1/source/heartbeats": {"name": "n"},
    "POST /watches/new": {"name": "n"},
    "POST /watches/*/step": {"step": "pause"},
}
