"""People's passkeys: adding and removing them, signing in with one, and checking what one has signed."""

from pathlib import Path

from askonce.server.feature import Feature

FEATURE = Feature(folder=Path(__file__).parent)
