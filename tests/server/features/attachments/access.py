from tests.support.tables import KEYS

API_IS_FOR = {"POST /v1/attachments": KEYS}
TAKE_NO_KEY = {"POST /v1/attachments"}
