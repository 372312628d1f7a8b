import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.protocol.errors import Refusal
from askonce.server.http.pages.numbers import read_number

STYLES = [(",", "."), (".", ","), ("\u202f", ","), ("\u2019", ".")]


@pytest.mark.parametrize(
    ("typed", "number"),
    [
        ("12,50", 12.5),
        ("0,125", 0.125),
        ("3.1410", 3.141),
        ("1.234,5", 1234.5),
        ("1,250,000", 1250000),
        ("1 250", 1250),
        ("\u22125", -5),
        ("\uff11\uff12", 12),
        ("1e3", 1000),
    ],
)
def test_a_number_is_read_as_it_was_meant(typed, number):
    assert read_number("amount", typed) == number


@pytest.mark.parametrize(
    ("typed", "options", "words"),
    [
        ("1,250", {}, "either 1250 or 1,25"),
        ("1.000", {}, "either 1000 or 1."),
        ("1.234", {}, "either 1234 or 1.2340"),
        ("1.000", {"whole": True}, "If you mean 1000"),
        ("1,5", {"whole": True}, "must be a whole number"),
        *(
            (typed, {}, "must be one number")
            for typed in ("2 or 3", "2 3", "1,2,3", "2²", "5%", "NaN", "1_0")
        ),
        *((typed, {}, "more digits") for typed in ("0.1000000000000000000001", "1e999", "9" * 200)),
    ],
)
def test_what_is_doubtful_is_refused_by_its_cause(typed, options, words):
    with pytest.raises(Refusal, match=words):
        read_number("amount", typed, **options)


@given(st.decimals(-(10**7), 10**7, places=4), st.integers(0, 4), st.sampled_from(STYLES), st.booleans())
def test_no_way_of_writing_a_number_is_taken_for_another(number, places, style, is_grouped):
    thousands, point = style
    number = round(number, places)
    typed = f"{number:,f}".translate({ord(","): thousands * is_grouped, ord("."): point})
    try:
        read = read_number("amount", typed)
    except Refusal as refusal:
        read = refusal.message
    assert read == float(number) or "two ways" in read
