"""Why Apprise did not send a message, in our own words, since Apprise's can quote the URL.

Apprise catches every error and only logs it. But it logs while it is handling the error, so a log filter
can take the error itself, and tell the causes apart by their types.
"""

import logging
import re
import smtplib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from askonce.server.outbox.causes import chain_of, network_cause

_BY_STATUS = {
    **dict.fromkeys((301, 302, 303, 307, 308), "It redirects; give the address that it leads to."),
    **dict.fromkeys((401, 403), "It refused the token or the password."),
    **dict.fromkeys((404, 410), "There is nothing at that address, or it has been revoked."),
    405: "That address does not take a POST.",
    429: "It is limiting the rate.",
}
# Slack's and Telegram's words. The rest of an answer is never shown.
_BY_WORD = {
    "channel_not_found|chat not found": "The channel or chat was not found.",
    "channel_is_archived|is_archived": "The channel is archived.",
    "not_in_channel|bot was kicked|bot was blocked": "The bot is not let into the channel or chat.",
    "invalid_auth|token_revoked|account_inactive": "It refused the token.",
}
_REFUSED_COPY = re.compile(r"SMTP recipient (\S+) was refused: (\d+)")


@dataclass
class Heard:
    """What Apprise has logged on this thread."""

    warnings: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)

    @property
    def refused_copies(self) -> list[tuple[str, str]]:
        """The address and the code of each one that was refused, of a mail that others took."""
        return _REFUSED_COPY.findall("\n".join(self.warnings))


_heard: ContextVar[Heard | None] = ContextVar("heard", default=None)


def _overhear(record: logging.LogRecord) -> bool:
    """Lets no record through, so that no handler can write a URL down."""
    if heard := _heard.get():
        if record.levelno >= logging.WARNING:
            heard.warnings.append(record.getMessage())
        elif str(record.msg).startswith("Response Details"):
            heard.answers.append(record.getMessage()[:2000])
        if (error := sys.exception()) and error not in heard.errors:
            heard.errors.append(error)
    return False


logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").setLevel(logging.DEBUG)
logging.getLogger("apprise").addFilter(_overhear)
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


@contextmanager
def listening() -> Iterator[Heard]:
    token = _heard.set(heard := Heard())
    try:
        yield heard
    finally:
        _heard.reset(token)


def explain(heard: Heard) -> str:
    causes = [_refused_recipient(*one) for one in heard.refused_copies]
    causes += filter(None, (_mail_cause(error) or network_cause(error) for error in heard.errors))
    if causes:
        return " ".join(list(dict.fromkeys(causes))[:3])
    said = " ".join(heard.answers + heard.warnings)
    meaning = next((text for words, text in _BY_WORD.items() if re.search(words, said)), None)
    if status := re.search(r"error=([3-5]\d\d)\b", " ".join(heard.warnings)):
        meaning = meaning or _BY_STATUS.get(int(status[1]), "")
        return f"The service answered HTTP {status[1]}. {meaning}".strip()
    return f"The service did not take the message. {meaning or ''}".strip()


def _mail_cause(error: BaseException) -> str | None:
    match error:
        case smtplib.SMTPAuthenticationError(smtp_code=code):
            return f"The mail server refused the user name or the password (SMTP {code})."
        case smtplib.SMTPNotSupportedError() if "STARTTLS" in str(error):
            return "The mail server does not offer STARTTLS on that port."
        case smtplib.SMTPNotSupportedError() if "AUTH" in str(error):
            return "The mail server takes no password on this connection; it may want STARTTLS first."
        case smtplib.SMTPSenderRefused(smtp_code=530):
            return "The mail server wants STARTTLS, or a user name and a password (SMTP 530)."
        case smtplib.SMTPSenderRefused(smtp_code=code, sender=sender):
            return f"The mail server refused the sender {sender} (SMTP {code})."
        case smtplib.SMTPRecipientsRefused(recipients=refused):
            return " ".join(_refused_recipient(one, code) for one, (code, _) in list(refused.items())[:3])
        case smtplib.SMTPDataError(smtp_code=code):
            return f"The mail server refused the message (SMTP {code})."
        case smtplib.SMTPResponseException(smtp_code=code) if code > 0:
            return f"The mail server turned the connection down (SMTP {code})."
        case smtplib.SMTPServerDisconnected() | smtplib.SMTPConnectError():
            is_silent = any(isinstance(one, TimeoutError) for one in chain_of(error))
            what = "No mail server answered in time" if is_silent else "The other side did not speak SMTP"
            return f"{what}. Check the port: 465 takes TLS from the start, and 587 STARTTLS."
    return None


def _refused_recipient(address: str, code: int | str) -> str:
    return f"The mail server refused the recipient {address} (SMTP {code})."
