"""Reading a person's groups from a provider's claims. Whatever is unclear gives no group."""

from collections.abc import Collection, Mapping
from typing import Any

from askonce.protocol.text import reveal

# Each of a person's groups is a value in the query behind their lists.
MOST_GROUPS = 100
_LONGEST_VALUE = 255


def values_of(claims: Mapping[str, Any], name: str) -> tuple[str, ...] | None:
    """`None` if there is no such claim. A string is one value, whatever commas or spaces it holds."""
    if (found := _find(claims, name)) is None:
        return None
    listed = found if isinstance(found, list) else [found]
    # GitLab and directories give numbers as ids. Not `isinstance`, to which `True` is one.
    texts = {str(one) for one in listed if type(one) in (str, int)}
    return tuple(sorted(filter(is_value, texts)))


def is_value(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_VALUE and text.splitlines() == [text] and reveal(text) == text


def is_withheld(claims: Mapping[str, Any], name: str) -> bool:
    """Entra ID sends a pointer to its Graph API in place of more than 200 groups."""
    pointers = claims.get("_claim_names")
    return (isinstance(pointers, Mapping) and name in pointers) or bool(claims.get(f"has{name}"))


def groups_for(
    held: Collection[str], followed: Mapping[str, str], values: Collection[str]
) -> tuple[str, ...]:
    """Those of `held` that admins keep by hand, and those that follow one of `values`, letter for letter."""
    by_hand = [group for group in held if group not in followed]
    by_claim = sorted(group for group, value in followed.items() if value in values)
    return tuple(sorted([*by_hand, *by_claim][:MOST_GROUPS]))


def _find(claims: Any, path: str) -> Any:
    """Dots lead into nested claims, but a name may hold some too, as a URL or a client's id does."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    inner = (_find(claims[name], path[len(name) + 1 :]) for name in claims if path.startswith(f"{name}."))
    return next((found for found in inner if found is not None), None)
