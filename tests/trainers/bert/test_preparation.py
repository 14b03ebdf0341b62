import pytest

from harness.errors import InputError
from tests.support import RECIPE, TINY, make_trial, plan_study


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks.sst.metric": "pearson"}, "tasks.sst: 'pearson' is no metric for classification"),
        ({"tasks.sts.divergence": "kl"}, "tasks.sts: a regression task has no class probabilities"),
        ({"tasks.sst.encoding": "bi"}, "is for pairs"),
        ({"tasks.nli": {"dataset": "nli", "encoding": "cosine"}}, "cannot tell 3 classes apart"),
        ({"tasks.reviews": {"dataset": "cfimdb_all"}}, "no dev split"),
    ],
)
def test_a_setting_that_does_not_fit_the_data_is_refused_before_training(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        make_trial(tmp_path, changes)


def test_an_ensemble_of_arms_with_different_dev_sets_is_refused(tmp_path):
    arms = {"a": {}, "b": {"tasks.sst.limit.dev": 4}, "both": {"ensemble": ["a", "b"]}}
    with pytest.raises(InputError, match="cannot be combined"):
        plan_study(tmp_path, {"recipe": RECIPE, "arms": arms})


def test_truncation_and_twin_arms_are_noted(tmp_path):
    (tmp_path / "long.csv").write_text(
        "text,label\n" + "".join(f"{'word ' * row}end,{row % 2}\n" for row in range(40))
    )
    recipe = {"encoder": TINY, "max_length": 16, "tasks": {"long": {"train": str(tmp_path / "long.csv")}}}
    notes = " ".join(
        plan_study(tmp_path, {"recipe": recipe, "arms": {"a": {}, "b": {"pcgrad": True}}}, "full").notes
    )
    assert "are cut at max_length, 16 tokens" in notes
    assert "'b' and 'a' resolve to the same training" in notes
