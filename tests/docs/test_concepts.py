"""The session in "How asking works" goes as it is shown."""

import re

from tests.docs.shell import sh
from tests.support.examples import code_blocks, transcript
from tests.support.programs import require


def test_retries_and_repeats_make_one_question(box):
    require("curl", "curl")
    (function,) = code_blocks("concepts.md", "sh")
    commands, shown = transcript("".join(code_blocks("concepts.md", "console")))
    printed = sh(function + commands)
    assert shown.fullmatch(printed), printed
    [action] = box.actions()
    assert set(re.findall(r"act_\w+", printed)) == {action.id}
    assert (action.title, action.occurrence_count) == ("Ship build 43?", 3)
