"""The layer as a decorator."""
