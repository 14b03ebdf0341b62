from dataclasses import replace

import numpy as np
import pytest

from analysis.contents import build_tables
from analysis.findings import Findings
from analysis.frames import records
from analysis.published import is_misprint, published_rows
from analysis.tables.styling import with_user_texts
from harness.metrics import ENTRIES, is_standard_metric
from tests.analysis.factory import TASKS, loss_trial, stopped, study, study_of, trial, trial_from


def tables(record):
    findings = Findings(record)
    return {table.name: table for table in with_user_texts(build_tables(findings), findings)}


def main(record, name="table"):
    table = tables(record)[name]
    return table, {row["arm"]: row for row in records(table.data)}, " ".join(table.notes)


def changed(name, **fields):
    return {name: TASKS[name].model_copy(update=fields)}


def against_base(**options):
    return study_of(
        [*(trial("base", s) for s in range(3)), *(trial("other", s, **options) for s in range(3))]
    )


def test_means_spreads_and_verdicts():
    record = study({"base": 0.3, "good": 0.9, "same": 0.3, "bad": -0.3})
    _, rows, notes = main(record)
    scores = [t.result.metrics["dev/overall/score"] for t in record.trials if t.arm == "good"]
    assert (rows["good"]["score"], rows["good"]["score_sd"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    assert rows["good"]["difference"] == pytest.approx(rows["good"]["score"] - rows["base"]["score"])
    assert [row["verdict"] for row in rows.values()] == ["baseline", "better", "not distinguishable", "worse"]
    assert rows["same"]["difference_low"] < 0 < rows["same"]["difference_high"]
    assert "ore seeds" in notes


def test_verdicts_are_corrected_for_the_number_of_arms():
    alone = main(study({"base": 0.3, "good": 0.9}))[1]["good"]["p_holm"]
    among = main(study({"base": 0.3, "good": 0.9, "a": 0.3, "b": 0.3}))[1]["good"]["p_holm"]
    assert among == pytest.approx(3 * alone)


def test_metrics_come_from_predictions_whatever_their_order():
    record = study()
    tampered = [
        replace(
            t,
            result=t.result.model_copy(update={"metrics": dict.fromkeys(t.result.metrics, 0.0)}),
            predictions=lambda columns, t=t: t.predictions(columns).sample(frac=1, random_state=t.seed),
        )
        for t in reversed(record.trials)
    ]
    found, expected = (
        [(table.model_dump(), records(table.data)) for table in tables(given).values()]
        for given in (replace(record, trials=tuple(tampered)), record)
    )
    assert found == expected


@pytest.mark.parametrize(
    ("kind", "metric"), [(ENTRIES[name].kind, name) for name in filter(is_standard_metric, ENTRIES)]
)
def test_one_task_is_judged_by_its_own_metric(kind, metric):
    name = "sst" if kind == "classification" else "sts"
    _, rows, _ = main(study({"base": 0.0, "good": 1.0}, tasks=changed(name, metric=metric), size=600))
    good, column = rows["good"], f"{name}_{metric}"
    assert "score" not in good
    assert good["verdict"] == "better"
    assert good["difference"] == pytest.approx(good[column] - rows["base"][column])
    assert (good["difference_high"] < 0) if metric == "rmse" else (good["difference_low"] > 0)


def test_one_seed_gives_a_difference_but_no_verdict():
    _, rows, notes = main(study(seeds=1))
    assert (rows["good"]["verdict"], rows["good"]["difference_low"]) == ("no verdict", None)
    assert rows["good"]["difference"] > 0
    assert "one seed" in notes


def test_one_arm_has_no_comparison():
    found = tables(study({"only": 0.3}))
    assert list(found) == ["table", "table-classes"]
    assert [column.title for column in found["table"].columns] == ["Arm", "n", "SST", "QQP", "STS", "Score"]


def test_identical_arms():
    _, rows, notes = main(against_base(like="base"))
    assert rows["other"]["verdict"] == "identical"
    assert "other and base score identically" in notes


def test_a_collapsed_arm_has_an_undefined_correlation_that_counts_as_zero():
    table, rows, notes = main(against_base(skill=None, stages=()))
    other = rows["other"]
    assert table.rows[1][4].text == "undefined"
    assert other["sts_pearson"] is None
    assert other["score"] == pytest.approx((other["sst_accuracy"] + other["qqp_accuracy"] + 0.5) / 3)
    assert other["verdict"] == "worse"
    assert "one class for all of QQP" in notes


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"size": 150}, "other SST examples"),
        ({"tasks": TASKS | changed("sst", metric="macro_f1")}, "other tasks, metrics or weights"),
        ({"tasks": TASKS | changed("sst", weight=2.0)}, "other tasks, metrics or weights"),
        ({"tasks": {"sst": TASKS["sst"]}}, "other tasks, metrics or weights"),
    ],
)
def test_arms_that_cannot_be_paired(options, reason):
    _, rows, notes = main(against_base(**options))
    assert (rows["other"]["verdict"], rows["other"]["difference"]) == ("no verdict", None)
    assert reason in notes


def test_seeds_with_dev_sets_of_their_own_are_tested_over_seeds():
    trials = [
        trial(arm, s, skill, size=200 + s) for arm, skill in (("base", 0), ("good", 1)) for s in range(3)
    ]
    _, rows, notes = main(study_of(trials))
    assert rows["good"]["verdict"] == "better"
    assert "examples of its own" in notes


def test_an_unscored_task_of_one_arm_is_shown_and_not_counted():
    _, rows, notes = main(against_base(like="base", tasks=TASKS | {"nli": changed("sst", weight=0)["sst"]}))
    assert rows["base"]["nli_accuracy"] is None
    assert rows["other"]["nli_accuracy"] > 0
    assert rows["other"]["score"] == rows["base"]["score"]
    assert "NLI is shown but not scored" in notes


def test_a_trainer_without_predictions_keeps_its_sign():
    losses = {"base": (250.0, 262.0, 241.0), "good": (201.0, 210.0, 195.0)}
    table, rows, notes = main(
        study_of([loss_trial(a, s, v) for a, row in losses.items() for s, v in enumerate(row)])
    )
    assert (rows["good"]["main_loss"], rows["good"]["main_size"]) == (202, 3)
    assert (rows["good"]["difference"], rows["good"]["verdict"]) == (-49, "better")
    assert table.rows[1][2].tone == "best"
    assert "seeds only" in notes


def test_small_losses_are_not_rounded_away():
    table, _, _ = main(study_of([loss_trial("a", 0, 1.23e-5), loss_trial("b", 0, 4.56e-5)]))
    assert [row[2].text for row in table.rows] == ["0.0000123", "0.0000456"]


def test_two_equal_differences_are_not_enough():
    trials = [loss_trial(a, s, v + s) for a, v in (("base", 0.3), ("other", 0.2)) for s in range(2)]
    assert main(study_of(trials))[1]["other"]["verdict"] == "no verdict"


def test_an_incomplete_study():
    trials = [*(trial("base", s) for s in range(3)), trial("slow", 0), trial("slow", 1)]
    trials += [stopped("slow", 2, "unfinished"), stopped("broken", 0, "failed", "The loss became NaN.")]
    table, rows, notes = main(study_of(trials))
    assert table.heading.endswith("(incomplete)")
    assert [row[1].text for row in table.rows] == ["3", "2/3", "0/1"]
    assert rows["broken"]["score"] is None
    for words in (
        "5 of 7 trials",
        "Failed: broken. The loss became NaN.",
        "slow (seed 2)",
        "paired seeds 0 and 1 only",
    ):
        assert words in notes


def test_names_with_commas_stay_apart_in_a_list():
    trials = [stopped(name, 0, "unfinished") for name in ("lr 1, batch 8", "lr 2, batch 8")]
    assert "Unfinished: lr 1, batch 8; lr 2, batch 8." in main(study_of(trials))[2]


def test_an_ensemble_is_compared_with_its_best_member():
    record = study({"a": 0.3, "b": 0.5, "c": 0.3}, arms={"all": {"members": ("a", "b", "c")}})
    table, rows, _ = main(record)
    frames = [
        [t.predictions(None).query("task == 'qqp'") for t in record.trials if t.seed == s] for s in range(3)
    ]
    right = [(sum(f.prediction for f in members) >= 2) == members[0].label for members in frames]
    assert rows["all"]["qqp_accuracy"] == pytest.approx(np.mean(right))
    assert (rows["all"]["versus"], rows["all"]["n"]) == ("b", 3)
    assert "Vote of a, b and c" in table.footnotes["a"]


@pytest.mark.parametrize(
    ("trials", "words"),
    [
        ([trial("a", 0), trial("b", 0, size=50)], "different examples"),
        ([loss_trial("a", 0, 1.0), loss_trial("b", 0, 2.0)], "no predictions"),
    ],
)
def test_an_ensemble_that_cannot_be_formed_says_why(trials, words):
    _, rows, notes = main(study_of(trials, {"both": {"members": ("a", "b")}}))
    assert rows["both"]["n"] == 0
    assert words in notes


def test_only_a_labelled_test_split_gets_a_table():
    record = study(splits=("dev", "test"))
    assert main(record, "table-test")[1]["good"]["verdict"] == "better"
    frame = record.trials[0].predictions(None)
    frame.loc[(frame.split == "test") & (frame.task != "sst"), "label"] = np.nan
    _, rows, notes = main(study_of([trial_from("a", 0, frame)]), "table-test")
    assert list(rows["a"]) == ["arm", "n", "sst_accuracy", "sst_accuracy_sd"]
    assert "no total" in notes
    frame.loc[frame.split == "test", "label"] = np.nan
    assert "table-test" not in tables(study_of([trial_from("a", 0, frame)]))


def test_the_papers_own_columns():
    record = study({"a": 0.3}, seeds=1, fields={"columns": ("train", "minutes_per_epoch")})
    table, rows, _ = main(record)
    assert rows["a"]["train_sst_accuracy"] == record.trials[0].result.metrics["train/sst/accuracy"]
    assert rows["a"]["minutes_per_epoch"] == pytest.approx(1.1)
    assert table.rows[0][-1].text == "0.5 + 1.5"


def test_unequal_picks_are_pointed_out():
    assert "flatters" not in main(study(arms={name: {"picks": 7} for name in ("base", "good", "same")}))[2]
    last = {"select": "last"}
    assert "7 for good; 1 for base" in main(study(arms={"base": last, "same": last, "good": {"picks": 7}}))[2]


def test_exactly_two_published_totals_are_misprints():
    assert [row["row"] for row in published_rows() if is_misprint(row)] == ["Combo", "With SMART"]


def published(table, row, **options):
    arms = {"a": {"published": {"paper": "unbertlievable", "table": table, "row": row}}}
    return main(study({"a": 0.3}, seeds=1, arms=arms, **options), "table-published")


def test_published_stands_beside_measured():
    table, rows, notes = published(5, "With SMART", tasks=TASKS | changed("qqp", rows={"dev": 200}))
    assert (rows["a"]["published_score"], rows["a"]["misprint"]) == (0.759, True)
    assert rows["a"]["measured_score"] == main(study({"a": 0.3}, seeds=1))[1]["a"]["score"]
    assert "0.7735" in table.footnotes["a"]
    assert "demo profile" in notes
    assert "QQP dev 200 (paper: 40,429)" in notes


def test_a_published_test_row_is_matched_with_test_only_where_labels_exist():
    table, rows, notes = published(1, "BestBERT", fields={"profile": "full"})
    assert (rows["a"]["split"], rows["a"]["measured_split"], notes) == ("test", "dev", "")
    assert "Measured on dev" in table.footnotes["a"]
    assert published(1, "BestBERT", splits=("dev", "test"))[1]["a"]["measured_split"] == "test"
