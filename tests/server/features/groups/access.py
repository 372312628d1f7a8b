BODIES = {
    "POST */groups": {"name": "n"},
    "POST /admin/groups/*/remove": {"_confirmed": "yes"},
}
