"""What a reviewer reads before deciding: context blocks and the decision context."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from askonce.protocol.attachments import Size
from askonce.protocol.fields import Fingerprint, Input, Label, Prose, ShortText, Url, require_web_url


class Block(Input, tag_field="type", kw_only=True):
    title: ShortText | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class KeyValueBlock(Block, tag="key_value"):
    items: dict[str, str | int | float | bool | None]


class TextBlock(Block):
    content: str
    language: ShortText | None = None


class CodeBlock(TextBlock, tag="code"):
    pass


class DiffBlock(TextBlock, tag="diff"):
    pass


class LogsBlock(TextBlock, tag="logs"):
    pass


class CommandBlock(TextBlock, tag="command"):
    pass


class AttachmentBlock(Block, tag="attachment"):
    """An uploaded file. Its digest is content, so a decision is about exactly those bytes."""

    digest: Fingerprint
    size: Size
    language: ShortText | None = None


class JsonBlock(Block, tag="json"):
    value: Any


class Metric(Input):
    label: Label
    value: str | int | float
    unit: ShortText | None = None


class MetricsBlock(Block, tag="metrics"):
    items: list[Metric]


class Link(Input):
    label: Label
    url: Annotated[Url, Meta(min_length=1)]

    def __post_init__(self) -> None:
        require_web_url("url", self.url)


class LinksBlock(Block, tag="links"):
    items: list[Link]


ContextBlock = (
    KeyValueBlock
    | CodeBlock
    | DiffBlock
    | LogsBlock
    | CommandBlock
    | JsonBlock
    | MetricsBlock
    | LinksBlock
    | AttachmentBlock
)
ContextBlocks = Annotated[list[ContextBlock], Meta(max_length=100)]


class DecisionContext(Input):
    reason: Prose
    proposed_change: Prose
    risk_level: Literal["unknown", "low", "medium", "high", "critical"]
    reversibility: Literal["unknown", "reversible", "partially_reversible", "irreversible"]
    schema_version: Literal[1] = 1
    affected_scope: list[ShortText] = []
    current_state: Prose | None = None
    expected_effect: Prose | None = None
    risk_summary: Prose | None = None
    rollback_plan: Prose | None = None
