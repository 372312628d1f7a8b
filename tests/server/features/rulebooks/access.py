BODIES = {"PUT */rules": {"text": ""}, "POST /admin/sources/*/rules": {"text": ""}}
TAKE_NO_KEY = {"POST /v1/admin/sources/{source_id}/rules/trials"}
