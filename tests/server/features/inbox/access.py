"""What the route tables need to know of this feature."""

BODIES = {
    "POST /v1/admin/cancellations": {"search": "nothing has this title"},
    "POST /admin/open": {"search": "nothing has this title"},
}
#: It only reads.
TAKE_NO_KEY = {"POST /actions/{action_id}/challenge"}
