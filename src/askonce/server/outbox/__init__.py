"""Whatever leaves the server: queued in the commit that calls for it, and sent at least once."""
