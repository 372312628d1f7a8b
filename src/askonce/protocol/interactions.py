"""The eight kinds of question, and the shape of an answer."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from askonce.protocol.fields import (
    MAX_CHOICES,
    MAX_EXACT_INTEGER,
    Count,
    Input,
    JsonObject,
    Label,
    Name,
    ShortText,
    require_unique,
)

Integer = Annotated[int, Meta(ge=-MAX_EXACT_INTEGER, le=MAX_EXACT_INTEGER)]
Score = Annotated[int, Meta(ge=-100, le=100)]
InteractionType = Literal[
    "boolean", "single_choice", "multi_choice", "text", "integer", "number", "rating", "form"
]


class Option(Input, omit_defaults=False):
    id: Name
    label: Label
    style: Literal["default", "primary", "destructive"] = "default"
    sort_order: Integer | UnsetType = UNSET


Options = Annotated[list[Option], Meta(min_length=1, max_length=MAX_CHOICES)]


class Question(Input, tag_field="type"):
    label: Label

    @property
    def type(self) -> InteractionType:
        return self.__struct_config__.tag  # type: ignore[return-value]


class Boolean(Question, tag="boolean"):
    true_label: Label | None = None
    false_label: Label | None = None


class SingleChoice(Question, tag="single_choice"):
    options: Options

    def __post_init__(self) -> None:
        arrange(self.options)


class MultiChoice(Question, tag="multi_choice"):
    options: Options
    min_selections: Count | None = None
    max_selections: Count | None = None

    def __post_init__(self) -> None:
        arrange(self.options)
        _require_ordered("min_selections", self.min_selections, "max_selections", self.max_selections)
        _require_ordered("min_selections", self.min_selections, "the number of options", len(self.options))


class Text(Question, tag="text"):
    placeholder: ShortText | None = None
    multiline: bool = False
    min_length: Count | None = None
    max_length: Count | None = None

    def __post_init__(self) -> None:
        _require_ordered("min_length", self.min_length, "max_length", self.max_length)


class WholeNumber(Question, tag="integer"):
    min: Integer | None = None
    max: Integer | None = None
    step: Annotated[int, Meta(gt=0, le=MAX_EXACT_INTEGER)] | None = None
    unit: ShortText | None = None

    def __post_init__(self) -> None:
        _require_ordered("min", self.min, "max", self.max)


class Number(Question, tag="number"):
    min: Integer | float | None = None
    max: Integer | float | None = None
    step: Annotated[int, Meta(gt=0, le=MAX_EXACT_INTEGER)] | Annotated[float, Meta(gt=0)] | None = None
    unit: ShortText | None = None

    def __post_init__(self) -> None:
        _require_ordered("min", self.min, "max", self.max)


class Rating(Question, tag="rating"):
    min: Score = 1
    max: Score = 5
    low_label: ShortText | None = None
    high_label: ShortText | None = None

    def __post_init__(self) -> None:
        _require_ordered("min", self.min, "max", self.max)


class BooleanField(Boolean, tag="boolean", kw_only=True):
    id: Name
    required: bool = True


class SingleChoiceField(SingleChoice, tag="single_choice", kw_only=True):
    id: Name
    required: bool = True


class MultiChoiceField(MultiChoice, tag="multi_choice", kw_only=True):
    id: Name
    required: bool = True


class TextField(Text, tag="text", kw_only=True):
    id: Name
    required: bool = True


class WholeNumberField(WholeNumber, tag="integer", kw_only=True):
    id: Name
    required: bool = True


class NumberField(Number, tag="number", kw_only=True):
    id: Name
    required: bool = True


class RatingField(Rating, tag="rating", kw_only=True):
    id: Name
    required: bool = True


FormField = (
    BooleanField
    | SingleChoiceField
    | MultiChoiceField
    | TextField
    | WholeNumberField
    | NumberField
    | RatingField
)


class Form(Question, tag="form"):
    fields: Annotated[list[FormField], Meta(min_length=1, max_length=MAX_CHOICES)]

    def __post_init__(self) -> None:
        require_unique("the field id", [field.id for field in self.fields])


Interaction = Boolean | SingleChoice | MultiChoice | Text | WholeNumber | Number | Rating | Form


class Response(Input):
    """An answer: `value` for one question, or `values`, keyed by field id, for a form."""

    type: InteractionType
    value: Any = None
    values: JsonObject | None = None


def arrange(options: list[Option]) -> None:
    """Check a list of options and put it in the order in which it is shown."""
    require_unique("the option id", [option.id for option in options])
    options.sort(key=lambda option: option.sort_order or 0)


def _require_ordered(low_name: str, low: float | None, high_name: str, high: float | None) -> None:
    if low is not None and high is not None and low > high:
        raise ValueError(f"{low_name} ({low}) is above {high_name} ({high}), so no answer would fit")
