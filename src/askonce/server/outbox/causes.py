"""Why a connection failed, in our own words: a library's may quote the URL, or what was received."""

import errno
import socket
import ssl
from collections.abc import Iterator

# By OpenSSL's verification codes.
_CERTIFICATE = {
    9: "The TLS certificate is not valid yet.",
    10: "The TLS certificate has expired.",
    62: "The TLS certificate is for another host name.",
    64: "The TLS certificate is for another host name.",
}


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it, the first cause first."""
    if isinstance(error, BaseExceptionGroup):
        yield from chain_of(error.exceptions[0])
    elif error is not None:
        yield from chain_of(error.__cause__ or error.__context__)
        yield error


def network_cause(error: BaseException) -> str | None:
    return next(filter(None, map(_explain, chain_of(error))), None)


def _explain(error: BaseException) -> str | None:
    match error:
        case socket.gaierror():
            return "The host name was not found."
        case ConnectionRefusedError():
            return "The connection was refused: nothing listens on that port."
        case ssl.SSLCertVerificationError():
            return _CERTIFICATE.get(error.verify_code, "The TLS certificate is not from a trusted authority.")
        case ssl.SSLWantReadError():
            return None  # A step of the handshake, during which something else went wrong.
        case ssl.SSLError():
            return "The TLS handshake failed: that port may not speak TLS."
        case TimeoutError():
            return "No answer in time: the host may be down, or a firewall in the way."
        case OSError(errno=errno.EHOSTUNREACH | errno.ENETUNREACH):
            return "There is no route to the host."
        case ConnectionError():
            return "The other side closed the connection without an answer."
    return None
