import numpy as np
import pandas as pd
import pytest

from analysis.ensembles import combine
from harness.errors import InputError
from tests.analysis.factory import TASKS, trial


def frame(predictions, task="sst", probabilities=None):
    ids = [str(i) for i in range(len(predictions))]
    columns = {"split": "test", "task": task, "id": ids, "label": np.nan, "probabilities": probabilities}
    return pd.DataFrame(columns | {"prediction": np.array(predictions, dtype=float)})


@pytest.mark.parametrize(
    ("task", "method", "expected"),
    [("sst", "vote", [4, 0, 1]), ("sst", "median", [3, 1, 1]), ("sts", "vote", [3, 1.75, 2])],
)
def test_ties_and_even_counts(task, method, expected):
    frames = [frame(p, task) for p in ([4, 4, 3], [4, 2, 1], [3, 1, 3], [1, 0, 1])]
    assert combine(frames, TASKS, method).prediction.tolist() == expected


def test_mean_lets_a_confident_member_win():
    shares = ([0.45, 0.55], [0.45, 0.55], [1.0, 0.0])
    found = combine([frame([np.argmax(p)], "qqp", [np.float32(p)]) for p in shares], TASKS, "mean")
    assert found.prediction.tolist() == [0]
    assert found.probabilities[0] == pytest.approx([1.9 / 3, 1.1 / 3])


@pytest.mark.parametrize("method", ["vote", "median", "mean"])
def test_rows_are_aligned_by_id_and_keep_the_first_order(method):
    frames = [trial(arm, 0, splits=("test", "dev"), size=30).predictions(None) for arm in "abc"]
    shuffled = [frames[0], *(f.sample(frac=1, random_state=0) for f in frames[1:])]
    found = combine(shuffled, TASKS, method)
    pd.testing.assert_frame_equal(found, combine(frames, TASKS, method))
    pd.testing.assert_frame_equal(found.iloc[:, :6], frames[0].iloc[:, :6])


def test_a_task_that_one_member_lacks_is_left_out():
    both = pd.concat([frame([1]), frame([1], "qqp")])
    assert combine([both, frame([1])], TASKS, "vote").task.tolist() == ["sst"]


@pytest.mark.parametrize(
    ("frames", "method", "message"),
    [
        ([frame([1, 2]), frame([1])], "vote", "different examples of task 'sst'"),
        ([frame([1]), frame([1])], "mean", "no probabilities"),
        ([frame([1]), frame([1], "qqp")], "vote", "no task in common"),
        ([frame([1])], "votes", "Did you mean 'vote'"),
        ([], "vote", "no members"),
    ],
)
def test_refusals(frames, method, message):
    with pytest.raises(InputError, match=message):
        combine(frames, TASKS, method)
