"""How a request to the upstream fails. What matters is whether the upstream can have acted on it."""


class UpstreamError(Exception):
    """No whole answer came. Unless this is a `NotSentError`, the request may have been acted on."""


class NotSentError(UpstreamError):
    """Not one byte of the request was written."""


class SilentError(UpstreamError):
    """The upstream neither read nor wrote for the whole time-out."""
