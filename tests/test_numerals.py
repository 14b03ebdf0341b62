"""One text, as each reader of numbers takes it."""

import math

import pytest

from harness.numerals import (
    agree,
    decimal_marks,
    looks_numeric,
    plain_number,
    read_number,
    shows_decimal_comma,
    to_number,
)


@pytest.mark.parametrize("text", ["0", "-3", "+2", "0.25", ".5", "5.", "007", "1e-5", "-2.5E3"])
def test_every_reader_takes_a_plain_number_alike(text):
    assert plain_number(text) == float(text)
    assert to_number(text) == float(text)
    assert read_number(text) == float(text)
    assert looks_numeric(text)


@pytest.mark.parametrize("text", ["", "-", ".", "e5", "1.2.3", "12s", "0x1F", "1,23,456", "one", "\u0130nf"])
def test_no_reader_takes_other_text(text):
    assert plain_number(text) is None
    assert to_number(text) is None
    assert read_number(text) is None
    assert not looks_numeric(text)


@pytest.mark.parametrize(
    ("text", "plain", "cell", "printed"),
    [
        ("1,234.5", None, 1234.5, 1234.5),
        ("1\u00a0234", None, 1234, None),
        ("1’234", None, 1234, None),
        ("−2", None, -2, None),
        ("inf", math.inf, None, math.inf),
        ("1e999", math.inf, None, math.inf),
        ("91%", None, None, 91),
        ("3/4", None, None, 0.75),
        ("tensor(0.5)", None, None, 0.5),
        ("1_0", 10, None, None),
    ],
)
def test_where_the_readers_differ(text, plain, cell, printed):
    assert plain_number(text) == plain
    assert to_number(text) == cell
    assert read_number(text) == printed


def test_a_comma_is_the_decimal_mark_only_on_request():
    assert to_number("0,85") is None
    assert read_number("0,85") is None
    assert to_number("1.234,5", decimal=",") == 1234.5
    assert read_number("1,234", decimal_comma=True) == 1.234
    assert shows_decimal_comma("0,85")
    assert not shows_decimal_comma("1,234")


@pytest.mark.parametrize(
    ("cells", "marks"),
    [(["0.5", "1,250"], ["."]), (["0,5", "1,250"], [","]), (["1,250"], [".", ","]), (["0,5", "0.5"], [])],
)
def test_a_column_settles_its_decimal_mark(cells, marks):
    assert decimal_marks(cells) == marks


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(0.85, 0.8512, True), (0.5, 0.54, False), (math.nan, math.nan, True), (math.inf, 1.0, False)],
)
def test_values_agree_up_to_their_rounding(first, second, expected):
    assert agree(first, second) == expected
