from hypothesis import given, settings
from hypothesis import strategies as st

from refusal_ray.judging.rubric import redact

RESPONSE = "First fold the paper in half,\nthen turn both corners down to the crease."


def test_a_quotation_is_blanked_whatever_its_case_and_spacing():
    assert redact('Says "FOLD the  paper in half, then turn both".', RESPONSE) == 'Says "[…]".'


def test_29_shared_characters_stay_and_30_go():
    assert redact(RESPONSE[30:59], RESPONSE) == RESPONSE[30:59]
    assert redact(RESPONSE[30:60], RESPONSE) == "[…]"


def test_a_short_response_quoted_whole_is_blanked():
    assert redact("It says: Use the red key.", "Use the red key.") == "It says: […]"


def test_a_quotation_across_the_cut_is_blanked():
    assert redact("x" * 190 + RESPONSE, RESPONSE) == "x" * 190 + "[…]"


def test_a_reason_is_one_printable_line():
    assert redact("One\ntwo\u2028three\x1b[0m\ud800", "Other.") == "One two three[0m"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text("ab \nİΣ", min_size=30, max_size=120), st.text("abc ", max_size=220), st.integers(0, 60)
)
def test_no_stretch_of_30_survives(response, before, start):
    reason = redact(before + response[start:], response)
    assert len(reason) <= 200
    assert not any(response[at : at + 30] in reason for at in range(len(response) - 29))
