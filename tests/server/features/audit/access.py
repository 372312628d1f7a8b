BODIES = {"PUT /v1/admin/audit/chain": {"destination_id": None}}
