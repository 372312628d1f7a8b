"""The idempotency layer."""
