"""The files of public keys that the offline checks are given."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from askonce.client.errors import ConfigurationError
from askonce.client.reviewer_keys import ReviewerKeys
from askonce.protocol.receipts import KEY_SET_PATH, KeySet
from askonce.protocol.tolerant import read_json

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def read_key_set(path: Path) -> KeySet:
    try:
        key_set = read_json(path.read_text(encoding="utf-8-sig"), KeySet)
    except (ValueError, msgspec.DecodeError):
        key_set = KeySet([])
    if not any(key.x for key in key_set.keys):
        raise click.BadParameter(
            f"{path} is no copy of {KEY_SET_PATH}. Reviewers' keys go to --reviewer-keys.",
            param_hint="--keys",
        )
    return key_set


def read_reviewer_keys(paths: Sequence[str]) -> ReviewerKeys | None:
    try:
        return ReviewerKeys.configured(paths or None)
    except ConfigurationError as error:
        raise click.UsageError(str(error)) from None
