"""The idempotency layer beside three published libraries, and through each of its own interfaces."""
