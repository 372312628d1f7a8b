"""The fault harness: retrying clients against killed and frozen servers. See docs/explanation/faults.md."""
