import numpy as np
import pytest

from harness.data.examples import count_overlap, join, make_examples

EXAMPLES = make_examples(list("123"), [["ab", "c", "é"]], [0, 1, np.nan])


def test_the_digest_ignores_chunks_and_slices():
    padded = join([EXAMPLES.take([0]), EXAMPLES.take([]), EXAMPLES.take([1, 2, 0])])
    assert padded.first(3).digest == EXAMPLES.digest
    assert type(EXAMPLES)(EXAMPLES.table.slice(1)).digest == EXAMPLES.take([1, 2]).digest


@pytest.mark.parametrize(
    "other",
    [
        make_examples(list("124"), [["ab", "c", "é"]], [0, 1, np.nan]),
        make_examples(list("123"), [["a", "bc", "é"]], [0, 1, np.nan]),
        make_examples(list("123"), [["ab", "c", "é"], ["", "", ""]], [0, 1, np.nan]),
        EXAMPLES.with_labels([0, 1, 0]),
        EXAMPLES.take([1, 0, 2]),
    ],
)
def test_the_digest_follows_the_content(other):
    assert other.digest != EXAMPLES.digest


def test_overlap_ignores_case_punctuation_and_order():
    train = make_examples(list("12"), [["It’s here.", "one"], ["Où?", "two"]], [0, 0])
    dev = make_examples(list("123"), [["où", "OÙ", "one"], ["it's here", "Its here", "three"]], [0, 0, 0])
    assert count_overlap(train, dev) == (1, 2)
