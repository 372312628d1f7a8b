"""WebAuthn itself: challenges, the browser's script, and checking what a passkey has made or signed."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.passkeys import challenges

FEATURE = Feature(purges=[challenges.purge], folder=Path(__file__).parent)
