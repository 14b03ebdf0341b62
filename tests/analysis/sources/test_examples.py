"""Tables with a row for each example, columns of folds, and steps to a target."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import from_runs
from harness import InputError

EXAMPLES = 60


def evaluation(runs=1, seed_sd=0.0):
    """Two arms on the same examples, which come in 12 passages. "new" gains 0.1."""
    rng = np.random.default_rng(0)
    hardness, quirks = rng.normal(size=(2, EXAMPLES))
    parts = [
        pd.DataFrame(
            {
                "arm": arm,
                "seed": seed,
                "id": [f"q{number}" for number in range(EXAMPLES)],
                "passage": np.arange(EXAMPLES) // 5,
                "acc": 5 + hardness + is_new * (0.1 + 0.2 * quirks) + rng.normal(0, seed_sd),
            }
        )
        for is_new, arm in enumerate(["base", "new"])
        for seed in range(runs)
    ]
    return pd.concat(parts, ignore_index=True)


def row_of(frame, **flags):
    return from_runs(frame, **{"arm": "arm", "metric": "acc", "example": "id"} | flags).table.iloc[1]


def radius(row):
    return (row.difference_high - row.difference_low) / 2


def differences(frame, by="id"):
    means = frame.pivot_table("acc", by, "arm")
    return means["new"] - means["base"]


def t_radius(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_one_run_an_arm_gets_the_paired_test_in_any_order_of_rows():
    frame = evaluation()
    row = row_of(frame.sample(frac=1, random_state=0), baseline="base", table={"order": ["base"]})
    assert row.difference == pytest.approx(differences(frame).mean())
    assert radius(row) == pytest.approx(t_radius(differences(frame)))


def test_a_row_of_totals_is_no_example_but_an_example_may_be_named_so():
    frame = evaluation().replace({"id": {"q7": "mean"}})
    totals = frame.groupby("arm", as_index=False).acc.sum().assign(id="Total", seed=0)
    assert radius(row_of(pd.concat([frame, totals]))) == pytest.approx(t_radius(differences(frame)))


def test_clusters_are_the_sample():
    frame = evaluation()
    assert radius(row_of(frame, cluster="passage")) == pytest.approx(t_radius(differences(frame, "passage")))


def test_with_seeds_both_noises_count():
    frame = evaluation(runs=30, seed_sd=0.1)
    variance = stats.sem(differences(frame)) ** 2 + stats.sem(differences(frame, "seed")) ** 2
    assert radius(row_of(frame)) == pytest.approx(2 * variance**0.5, rel=0.02)


def test_true_and_false_are_scores():
    frame = evaluation().assign(acc=lambda rows: rows.acc > 5)
    assert row_of(frame).main_acc == frame.query("arm == 'new'").acc.mean()


def test_a_repeated_id_is_a_question_and_each_answer_works():
    frame = evaluation()
    again = frame.query("arm == 'new'").assign(acc=lambda rows: rows.acc + 1)
    frame = pd.concat([frame, again]).drop(columns="seed")
    with pytest.raises(InputError, match="row 121: new has the id 'q0' twice, first in row 61"):
        row_of(frame)
    assert row_of(frame, repeated="last").main_acc == pytest.approx(again.acc.mean())
    assert row_of(frame, repeated="mean").main_acc == pytest.approx(again.acc.mean() - 0.5)
    assert row_of(frame, repeated="runs").n == 2


def test_ids_that_start_anew_in_each_task_are_named_by_two_columns():
    frame = evaluation()
    numbered = frame.assign(id=np.arange(len(frame)) % 5)
    with pytest.raises(InputError, match="--example id passage"):
        row_of(numbered)
    assert radius(row_of(numbered, example=["id", "passage"])) == pytest.approx(radius(row_of(frame)))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("acc", "correct", "row 4: the acc 'correct' is not a number"),
        ("id", None, "row 4: this example has no id"),
        ("passage", None, "row 4: this example has no passage"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    frame = evaluation().astype(object)
    frame.loc[3, column] = value
    with pytest.raises(InputError, match=message):
        row_of(frame, cluster="passage")


def notes_of(frame, out, **flags):
    from_runs(frame, **{"arm": "arm", "metric": "acc", "example": "id"} | flags, out=out)
    return (out / "runs" / "table.md").read_text()


def test_an_arm_that_lacks_a_score_has_other_examples(tmp_path):
    frame = evaluation()
    frame.loc[EXAMPLES + 7, "acc"] = np.nan
    assert row_of(frame).verdict == "no verdict"
    assert "lacks 1 of those 60, such as 'q7'" in notes_of(frame, tmp_path)


def test_a_single_cluster_gives_no_verdict(tmp_path):
    assert "in one cluster" in notes_of(evaluation().assign(passage=1), tmp_path, cluster="passage")


def folds(seeds=1):
    values = np.random.default_rng(0).normal(0.8, 0.02, 10 * seeds)
    index = pd.MultiIndex.from_product(
        [["base", "new"], range(seeds), range(5)], names=["arm", "seed", "fold"]
    )
    return pd.DataFrame({"acc": values}, index).reset_index()


@pytest.mark.parametrize(("seeds", "flags"), [(1, {}), (1, {"seed": "fold"}), (3, {}), (3, {"fold": "fold"})])
def test_a_column_of_folds_gets_the_corrected_test(seeds, flags):
    frame = folds(seeds)
    gains = differences(frame, ["seed", "fold"])
    expected = t_radius(gains) * (1 + len(gains) / 4) ** 0.5
    frame = frame if seeds > 1 else frame.drop(columns="seed")
    assert radius(row_of(frame, example=(), **flags)) == pytest.approx(expected)


def test_folds_may_be_columns_or_be_declared_independent():
    frame = folds().drop(columns="seed")
    wide = frame.pivot_table("acc", "arm", "fold").add_prefix("fold ")
    assert radius(row_of(wide, example=(), metric="value")) == pytest.approx(
        radius(row_of(frame, example=()))
    )
    assert radius(row_of(frame, example=(), fold="none")) == pytest.approx(
        t_radius(differences(frame, "fold"))
    )


def test_a_run_is_scored_by_its_first_step_at_the_target():
    curves = {
        "early": [5, 2, 4, 1],
        "late": [5, 4, 3, 2],
        "never": [5, 4, 3, 3],
        "diverges": [5, 1, np.inf, np.inf],
    }
    rows = [(arm, 10 * step, loss) for arm, curve in curves.items() for step, loss in enumerate(curve)]
    study = from_runs(
        pd.DataFrame(rows, columns=["arm", "step", "loss"]), arm="arm", metric="loss", step="step", reach=2
    )
    assert study.table.main_steps_to_target.fillna(-1).tolist() == [10, 30, -1, 10]
