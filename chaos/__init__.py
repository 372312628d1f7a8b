"""The fault harness: retrying clients against servers that are killed and frozen. See docs/faults.md."""
