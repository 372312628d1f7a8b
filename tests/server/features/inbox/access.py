"""What the route tables need to know of this feature."""

BODIES = {
    "POST /v1/admin/cancellations": {"search": "nothing has this title"},
    "POST /admin/open": {"search": "nothing has this title"},
    "POST /admin/people/*/deactivate": {"_confirmed": "yes"},
}
