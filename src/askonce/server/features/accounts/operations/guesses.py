"""Checking a password within the limits on guessing, which spare a browser that has known it before."""

import hmac
from collections.abc import Sequence

from msgspec.structs import replace

from askonce.db import Connection
from askonce.server.core.callers import Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.vault import Vault
from askonce.server.features.accounts import passwords
from askonce.server.features.accounts.rules import guessing
from askonce.server.features.accounts.rules.guessing import GuessLimit
from askonce.server.features.accounts.store import guesses


async def guess(
    context: Context[Caller], allowances: Sequence[GuessLimit], password: str, hashed: str | None
) -> bool:
    """A guess is counted before it is checked, or many sent at once would all get in under the limit."""
    context, sign = replace(context, key=None), context.service.vault.sign
    # People type passwords into the email field, so not even these names are stored as they are.
    allowances = [one._replace(name=sign("guesses", one.name.encode())) for one in allowances]

    def require_one_left(db: Connection, caller: Caller) -> None:
        guessing.require_a_guess_left(allowances, guesses.spent(db, allowances), db.now_ms())

    def spend(commit: Commit, caller: Caller) -> Reply[None]:
        require_one_left(commit.db, caller)
        guesses.spend(commit.db, allowances, commit.now_ms)
        return Reply.of(None)

    def refund(commit: Commit, caller: Caller) -> Reply[None]:
        guesses.refund(commit.db, allowances)
        return Reply.of(None)

    await context.read(require_one_left)  # So that a flood past its limit never reaches the writer.
    await context.transact(spend, lock="guesses")
    if is_right := await passwords.matches(password, hashed):
        await context.transact(refund, lock="guesses")
    return is_right


def browser_mark(vault: Vault, browser_id: str, hashed: str | None) -> str:
    """Tied to the password, so that someone who knew an earlier one has no spare allowances."""
    return f"{browser_id}.{vault.sign('browser', f'{browser_id} {hashed}'.encode())}"


def is_known_browser(vault: Vault, mark: str, hashed: str | None) -> bool:
    expected = browser_mark(vault, mark.partition(".")[0], hashed)
    return hmac.compare_digest(mark.encode(), expected.encode()) and hashed is not None
