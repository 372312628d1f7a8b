"""The examples in the docs, for tests to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def manual(name):
    """The text of the page with this file name, whichever folder it is in."""
    (page,) = [page for page in PAGES if page.name == name]
    return page.read_text()


def code_blocks(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", manual(page), re.M | re.S)
    assert blocks, f"{page} has no {language} example"
    return blocks


def transcript(block):
    """The commands of a `console` block, and a pattern for what they print. `…` and a time match any."""
    commands = re.findall(r"^\$ (.*\n)", block, re.M)
    shown = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "…", re.sub(r"^\$ .*\n", "", block, flags=re.M))
    return "".join(commands), re.compile(re.escape(shown).replace("…", ".+"))


def first_column(page, pattern):
    return set(re.findall(rf"^\| `({pattern})` \|", manual(page), re.MULTILINE))
