"""Prints what to install to run .ci/subset.txt, as worked out from pyproject.toml.

tools            the part of the dev extra that tests run with, as opposed to linters and large extras
floors [EXTRA…]  the lowest version allowed of each dependency of those extras; `base` is the plain install
"""

import re
import sys
import tomllib
from pathlib import Path

NOT_TOOLS = (
    "askonce",
    "build",
    "import-linter",
    "langchain",
    "langgraph",
    "mcp-server-git",
    "mypy",
    "openai-agents",
    "pydantic-ai",
    "ruff",
    "schemathesis",
    "types-",
)

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = project["optional-dependencies"] | {"base": project["dependencies"]}


def floor(requirement):
    pinned, found = re.subn(r">=([\w.]+)[^;]*", r"==\1", requirement, count=1)
    return pinned if found else sys.exit(f"pyproject.toml gives {requirement} no floor.")


match sys.argv[1:]:
    case ["tools"]:
        print(*(name for name in groups["dev"] if not name.startswith(NOT_TOOLS)), sep="\n")
    case ["floors", *extras]:
        print(*(floor(requirement) for extra in extras for requirement in groups[extra]), sep="\n")
    case _:
        sys.exit(__doc__)
