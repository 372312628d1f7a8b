"""What the route tables need to know of this feature."""

BODIES = {
    "POST /v1/me/other-names": {"other_names": ["octo-cat"]},
    "POST /account/other-names": {"other_names": "octo-cat"},
    "POST /admin/people/*/deactivate": {"_confirmed": "yes"},
}
AUDITORS_MAY = ["GET /v1/admin/expiring"]
