"""What the route tables need to know of this feature."""

AUDITORS_MAY = [
    *("* /account/passkeys*", "* /v1/me/passkeys*"),
    *("GET /v1/admin/users/{user_id}/passkeys", "GET /v1/admin/reviewer-keys"),
]
BODIES = {"PATCH /v1/me/passkeys/*": {"name": "Phone"}, "POST /account/passkeys/rename": {"name": "Phone"}}
TAKE_NO_KEY = {"POST /sign-in/passkey"}
