from tests.support.tables import KEYS, PEOPLE

API_IS_FOR = {
    "POST /v1/source/actions/*": KEYS,
    "POST /v1/source/control-requests/*": KEYS,
    "POST /v1/actions/*/comments": PEOPLE,
    "* /v1/actions/*/on-it": PEOPLE,
    "* /v1/actions/*/snooze": PEOPLE,
    "POST /v1/actions/*/context-request": PEOPLE | {"test"},
    "POST /v1/actions/*/invoke": PEOPLE | {"test"},
}
TAKE_NO_KEY = {"POST /v1/source/control-requests/{control_request_id}/result"}
BODIES = {
    "*/comments": {"text": "t"},
    "*/replies": {"text": "t"},
    "*/context-request": {"question": "q"},
    "*/context-request/unavailable": {"reason": "r"},
    "POST */snooze": {"seconds": 1},
    "*/invoke": {"content_fingerprint": "sha256:" + "0" * 64},
}
