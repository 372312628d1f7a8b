"""The approvals server."""
