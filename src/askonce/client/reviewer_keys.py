"""The passkeys that a verifier trusts, read from files that did not come from the server under test."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from askonce.client.errors import ConfigurationError, InvalidReceipt
from askonce.extras import MissingExtraError, needs_extra
from askonce.protocol.signatures import ReviewerKey, ReviewerKeyFile, Signature, Statement, challenge

VARIABLE = "ASKONCE_REVIEWER_KEYS"
MAX_FILE_BYTES = 16 * 1024 * 1024

FileName = str | os.PathLike[str]
KeyFiles = FileName | Sequence[FileName]


class _Trusted(NamedTuple):
    key: ReviewerKey
    public_key: bytes
    file: ReviewerKeyFile


class ReviewerKeys:
    def __init__(self, paths: KeyFiles) -> None:
        names = [os.fspath(one) for one in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        if not names or not all(name.strip() for name in names):
            raise ConfigurationError(
                f"The name of a file of reviewers' keys ({VARIABLE}) is empty. Is a variable unset?"
            )
        try:
            with needs_extra("passkeys", "Checking reviewers' signatures"):
                import webauthn  # noqa: F401  # Now, and not after somebody has been asked.
        except MissingExtraError as error:
            raise ConfigurationError(str(error)) from error
        self._files = {name: _read(name) for name in names}
        self._by_credential: dict[str, list[_Trusted]] = {}
        owners: dict[object, ReviewerKey] = {}
        for name, file in self._files.items():
            for key in file.keys:
                trusted = _Trusted(key, _public_key(name, key), file)
                self._by_credential.setdefault(key.credential_id, []).append(trusted)
                if (first := owners.setdefault(trusted.public_key, key)).user_id != key.user_id:
                    raise _unusable(name, f"gives {key.email} a passkey that is also {first.email}'s")

    @classmethod
    def configured(cls, paths: "KeyFiles | ReviewerKeys | None") -> "ReviewerKeys | None":
        """A variable that is set but empty is an error: a missing secret must not lift the check."""
        if paths is None:
            return cls(os.environ[VARIABLE].split(os.pathsep)) if VARIABLE in os.environ else None
        return paths if isinstance(paths, ReviewerKeys) else cls(paths)

    @property
    def paths(self) -> list[str]:
        return list(self._files)

    def cover(self, source_id: str) -> bool:
        return any(_covers(file, source_id) for file in self._files.values())

    def single_out(self, source_id: str) -> bool:
        """Whether a file is for this Source in particular."""
        return any(source_id in file.source_ids for file in self._files.values())

    def name_of(self, user_id: str) -> str:
        """Their address, if they have a key here. The server's word for it is not taken."""
        keys = (key for file in self._files.values() for key in file.keys)
        return next((key.email for key in keys if key.user_id == user_id), user_id)

    def required_approvals(self, source_id: str) -> int:
        files = (file for file in self._files.values() if _covers(file, source_id))
        return max((file.required_approvals for file in files), default=1)

    def signer(self, signature: Signature) -> ReviewerKey | None:
        """None for a passkey that is not trusted for this Source. One that is must have signed."""
        if not isinstance(signature.statement, Statement):
            raise InvalidReceipt("A signature is of a kind that only a later version of askonce can check.")
        found = self._by_credential.get(signature.credential_id, [])
        trusted = next((one for one in found if _covers(one.file, signature.statement.source_id)), None)
        if trusted is None:
            return None
        if signature.user_id != trusted.key.user_id:
            raise InvalidReceipt(
                f"A signature is said to be {signature.user_id}'s, but the passkey is {trusted.key.email}'s."
            )
        _verify(signature, trusted)
        return trusted.key


def _covers(file: ReviewerKeyFile, source_id: str) -> bool:
    return not file.source_ids or source_id in file.source_ids


def _verify(signature: Signature, trusted: _Trusted) -> None:
    from webauthn import verify_authentication_response

    response = {
        "authenticatorData": signature.authenticator_data,
        "clientDataJSON": signature.client_data_json,
        "signature": signature.signature,
    }
    ids = {"id": signature.credential_id, "rawId": signature.credential_id}
    try:
        verify_authentication_response(
            credential={**ids, "type": "public-key", "response": response},
            expected_challenge=challenge(signature.statement),
            expected_rp_id=trusted.file.rp_id,
            expected_origin=trusted.file.origin,
            credential_public_key=trusted.public_key,
            credential_current_sign_count=0,  # A signature is checked many times, and in any order.
            require_user_verification=True,
        )
    except Exception as error:  # On malformed bytes, the library lets its parsers' own errors through.
        cause = str(error).partition(". See __cause__")[0] or type(error).__name__
        raise InvalidReceipt(
            f"The signature in {trusted.key.email}'s name is not genuine: {cause}."
        ) from error


def _read(name: str) -> ReviewerKeyFile:
    try:
        with open(name, "rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise _unusable(name, f"is over {MAX_FILE_BYTES // 2**20} MiB")
        if not (text := data.decode("utf-8-sig")).strip():
            raise _unusable(name, "is empty")
        file = msgspec.json.decode(text, type=ReviewerKeyFile)
    except OSError as error:
        raise _unusable(name, f"cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise _unusable(name, "is not UTF-8; save it as that") from None
    except msgspec.DecodeError as error:
        raise _unusable(name, f"is not as askonce writes one: {error}") from None
    if not file.keys:
        raise _unusable(name, "holds no key, so nobody could approve")
    return msgspec.structs.replace(file, origin=file.origin.rstrip("/").lower(), rp_id=file.rp_id.lower())


def _public_key(name: str, key: ReviewerKey) -> bytes:
    from webauthn import helpers

    try:
        data: bytes = helpers.base64url_to_bytes(key.public_key)
        helpers.decoded_public_key_to_cryptography(helpers.decode_credential_public_key(data))
    except Exception:  # As in `_verify`.
        raise _unusable(name, f"has a damaged public key for {key.email}; copy it again") from None
    return data


def _unusable(name: str, why: str) -> ConfigurationError:
    return ConfigurationError(f"The file of reviewers' keys {name!r} {why}.")
