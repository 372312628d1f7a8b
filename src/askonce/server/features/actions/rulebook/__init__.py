"""A Source's rules as a file, compiled and stored. What they mean for an Action is in `rules/rulings.py`."""
