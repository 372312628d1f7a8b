"""The template engine. Whatever a template prints is escaped, and cannot hide or reorder the text near it."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PrefixLoader, StrictUndefined
from markupsafe import Markup, escape

from askonce.protocol.fields import from_ms
from askonce.protocol.text import defuse
from askonce.server.http.pages.drawing import Form
from askonce.server.http.pages.static_files import StaticFiles

_HERE = Path(__file__).parent
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def time_tag(moment: datetime | int, style: str = "local") -> Markup:
    """A moment, or milliseconds since 1970, in UTC. The script makes it `local` or `relative`."""
    moment = from_ms(moment) if isinstance(moment, int) else moment.astimezone(UTC)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), style, f"{moment.day} {moment:%b %Y, %H:%M} UTC"
    )


def duration(seconds: float) -> str:
    """The two largest units, such as `3 h 20 min`."""
    left = round(seconds)
    parts: list[str] = []
    for size, unit in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0 s"


def _defused(value: object) -> object:
    return defuse(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def load(folders: tuple[Path, ...]) -> tuple[Environment, StaticFiles]:
    """The shared templates and files, and those in each folder, whose name goes before a template's."""
    static = StaticFiles(path for folder in (_HERE, *folders) for path in folder.glob("static/*"))
    by_feature = PrefixLoader({folder.name: FileSystemLoader(folder / "templates") for folder in folders})
    templates = Environment(
        loader=ChoiceLoader([FileSystemLoader(_HERE / "templates"), by_feature]),
        autoescape=True,
        finalize=_defused,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(static_url=static.url, zip=zip, Form=Form, notice=None)
    # `exact` is for a form's values, which must come back as they went out.
    templates.filters.update(time=time_tag, duration=duration, number="{:,}".format, exact=escape)
    return templates, static
