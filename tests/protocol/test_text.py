from hypothesis import given
from hypothesis import strategies as st

from askonce.protocol.text import defuse, reveal


def test_prose_keeps_its_scripts_and_loses_its_tricks():
    assert defuse("a\x1b[2J\u202eb\rc") == "a<U+001B>[2J<U+202E>b<U+000D>c"
    assert defuse("\u200f2 → 20\u061c") == "<U+200F>2 → 20<U+061C>"
    whole = "שלום 👩\u200d💻\tok\r\n"
    assert defuse(whole) == whole


def test_a_subject_hides_nothing():
    assert reveal("rm\u200b\u00a0-rf\t\u3164é\n") == "rm<U+200B><U+00A0>-rf<U+0009><U+3164>é\n"


@given(st.text())
def test_revealed_text_is_printable(text):
    assert reveal(text).replace("\n", "").isprintable()
