"""Messages, numbers and typed lists, as people read and write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

from app.http.console.forms import items, items_text, percentage, percentage_text
from app.http.console.words import prose, quoted_values
from models_core.errors import EXCERPT_LENGTH, quote


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("From 1.5e-05 to 8.22481e+06.", "From 0.000015 to 8,224,810."),
        ("It is 4.2e-20% of -1e+100.", "It is under 0.001% of -1 × 10¹⁰⁰."),
        (
            "Write %d/%m/%Y or %Y%m, as in 12% of rows.",
            "Write day/month/year or year month, as in 12% of rows.",
        ),
        ("It is a leak: list it in `exclude`.", "It is a leak: set it to “Leave out”."),
        ("Choose another with `read.sheet`.", "Choose another with “Sheet”."),
        ("Set `columns.a.b.format` to %d/%m/%Y.", "Set its “Date order” to day/month/year."),
        (
            "It ran from 2023-01-01 to 2023-12-12.",
            "It ran from 1\xa0Jan\xa02023 to 12\xa0Dec\xa02023.",
        ),
        ("Raise `options.l2`.", "Raise <code>options.l2</code>."),
        ("Model 1e052e10 has 3e10.", "Model 1e052e10 has 3e10."),
    ],
)
def test_a_message_names_controls_and_writes_numbers_out(message, shown):
    assert prose(message) == shown


@given(
    st.lists(
        st.sampled_from(["`exclude`", "1e+06", "%d", "'", '"', "\\", "<b>", " ", "“", "\U000f0000"])
    )
)
def test_what_a_message_quotes_is_left_as_it_is(pieces):
    text = "".join(pieces)
    message = f"The model's column {quote(text)} holds 1e+06."
    assert prose(message) == escape(message.removesuffix("1e+06.") + "1,000,000.")
    assert quoted_values(message) == ([text] if len(repr(text)) <= EXCERPT_LENGTH else [])


@given(st.lists(st.text('09,." -a', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_a_list_comes_back_as_it_was_written(values):
    assert items(items_text(values), of_cells=True) == items(items_text(values)) == values


@pytest.mark.parametrize(
    ("text", "share"), [("30", 0.3), ("0,3", 0.3), ("0.3%", 0.003), ("1", 0.01), ("100 %", 1)]
)
def test_a_percentage_is_read_as_people_type_it(text, share):
    assert percentage(text, "") == percentage(percentage_text(share), "") == share
