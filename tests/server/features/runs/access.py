from tests.support.tables import KEYS

API_IS_FOR = {"POST /v1/runs": KEYS, "* /v1/source/runs*": KEYS}
TAKE_NO_KEY = {"POST /v1/runs"}
BODIES = {"*/progress": {"stage": "s"}, "*/complete": {"status": "failed"}}
