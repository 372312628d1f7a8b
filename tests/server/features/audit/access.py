BODIES = {"*/audit/chain": {"destination_id": None}, "*/audit/checkpoints": {"destination_id": ""}}
