"""A reviewer changes the editable fields of a subject before approving it.

The content, and so the asker's pin, stays as it was asked. The amendment makes a new version, which a worker
has to name in its claim: one that knows nothing of amendments would run what it asked for instead.
"""

import re

from askonce.protocol.canonical import canonical_json
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import MAX_SUBJECT_BYTES, JsonObject
from askonce.protocol.responses import Amendment
from askonce.server.features.actions.rules.state import ActionRecord, Change, Closing, step

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
# Money often travels as text. So do versions, commits and tags, and some of those look like numbers.
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_COMMIT = re.compile(r"[0-9a-f]{7,}")
_TAG = re.compile(r"\w[\w.+/:@-]*(?<=\w)", re.ASCII)
_AMOUNT_LIKE_A_TAG = re.compile(
    r"""[0-9]+(\.[0-9]+)?[A-Za-z]+ | [A-Z]{3}[0-9]+(\.[0-9]+)?  # With its unit: 450k, EUR450.
    | [1-9][0-9]{0,2}((\.[0-9]{3}){2,} | (_[0-9]{3})+)          # With its thousands marked: 1.450.000.
    | (?i:nan|inf|infinity)                                     # What `float` takes, though it is no amount.
    """,
    re.VERBOSE,
)


def changed_fields(action: ActionRecord, values: JsonObject) -> JsonObject:
    """All that would differ from the subject as it was asked, with these values and earlier amendments."""
    asked = action.content.subject or {}
    for name, value in values.items():
        if name not in action.content.editable:
            raise Refusal(
                Code.FORBIDDEN,
                f"The request does not let reviewers change {name[:60]!r}.",
                field=f"amend.{name[:60]}",
            )
        kind = type(asked[name])
        if kind in _KINDS and type(value) is not kind and (kind, type(value)) != (float, int):
            raise invalid(f"amend.{name}", f"must be {_KINDS[kind]}, as it was asked.")
        if kind is str and _NUMBER.fullmatch(asked[name]) and _would_be_misread(value):
            raise invalid(
                f"amend.{name}",
                "must be a number with no decimal comma or unit (1450.50), or a version, commit or tag.",
            )
    return {
        name: value
        for name, value in (action.amended | values).items()
        if canonical_json(value) != canonical_json(asked[name])
        and not (type(asked[name]) is float and value == asked[name])  # 900 is no change from 900.0.
    }


def _would_be_misread(text: str) -> bool:
    """By a worker that expects an amount."""
    if _NUMBER.fullmatch(text) or _COMMIT.fullmatch(text):
        return False
    return not _TAG.fullmatch(text) or bool(_AMOUNT_LIKE_A_TAG.fullmatch(text))


def amend(action: ActionRecord, values: JsonObject, said: Closing) -> Change | None:
    """`said` is the approval that they came with. `None` if these are the values that it has."""
    asked, amended = action.content.subject or {}, changed_fields(action, values)
    if canonical_json(amended) == canonical_json(action.amended):
        return None
    if len(canonical_json([asked | amended, {name: asked[name] for name in amended}])) > MAX_SUBJECT_BYTES:
        raise invalid(
            "amend", f"makes the subject, with what it replaces, over {MAX_SUBJECT_BYTES // 1024} KiB."
        )
    data = {
        "via": "amendment",
        "changed": ["subject"],
        "amended": amended,
        "votes_voided": len(action.voting.votes) if action.voting else 0,
        "how": said.how,
    }
    version = action.version + 1
    return step(
        action,
        "action.updated",
        said.by,
        said.at_ms,
        data,
        version=version,
        unchanged_since_version=version,
        amended=amended,
        amendment=Amendment(said.by, {name: asked[name] for name in amended}) if amended else None,
        voting=None,
    )
