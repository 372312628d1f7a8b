"""What a browser sends in a form or a query string."""

from collections.abc import Iterable
from typing import Self
from urllib.parse import parse_qsl

from askonce.protocol.decoding import require_storable
from askonce.protocol.errors import invalid

# The largest form is 50 questions with 50 boxes to tick in each.
_MAX_FIELDS = 3000


class Fields:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.values: dict[str, list[str]] = {}
        for name, value in pairs:
            self.values.setdefault(name, []).append(value)

    @classmethod
    def parse(cls, encoded: bytes) -> Self:
        try:
            pairs = parse_qsl(
                encoded.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS
            )
        except ValueError:
            raise invalid("form", f"must be UTF-8 text in at most {_MAX_FIELDS} fields.") from None
        for name, value in pairs:
            require_storable("form", name)
            require_storable(name[:60], value)
        # Browsers send a textarea's line breaks as CRLF, but count each as one character.
        return cls((name, value.replace("\r\n", "\n")) for name, value in pairs)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get(self, name: str, default: str = "") -> str:
        """The value as it was typed."""
        return self.values.get(name, [default])[-1]

    def text(self, name: str) -> str:
        """The value without the blanks around it."""
        return self.get(name).strip()

    def all(self, name: str) -> list[str]:
        return self.values.get(name, [])

    def was(self, name: str) -> list[str]:
        """What the field held when its page was drawn, in a form that `edits`."""
        return self.all(f"was.{name}")

    def is_edited(self, name: str) -> bool:
        return set(self.all(name)) != set(self.was(name))

    def take(self, name: str) -> str:
        return self.values.pop(name, [""])[-1]
