"""Public evaluations, and public runs that miss their target, against figures that were worked out with pandas."""

import json

import pandas as pd
import pytest
from scipy import stats

from analysis import runs

MODELS = ("gpt-4o-2024-08-06", "claude-3-5-sonnet-20240620")
LIVEBENCH = (
    f"--arm model --metric score --where model={MODELS[0]} --where model={MODELS[1]} --baseline {MODELS[0]}"
)


@pytest.fixture
def table(real_data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("analysis.figures.gallery.draw_all", lambda *_: [])

    def table(name, flags, code=0):
        words = [str(real_data.parent / "runs" / name), *flags.split(), "--json", "--out", str(tmp_path)]
        assert runs.main(words) == code
        (answer,) = json.loads(capsys.readouterr().out)
        return answer if code else pd.DataFrame(answer["table"]).set_index("arm")

    return table


def error(rows, freedom):
    return (rows.difference_high - rows.difference) / stats.t.ppf(0.975, freedom)


@pytest.mark.parametrize(
    ("flags", "freedom", "expected"), [("", 1135, 0.0136), ("--cluster task", 17, 0.01925)]
)
def test_livebench_has_the_paired_and_the_clustered_error(table, flags, freedom, expected):
    row = table("livebench.parquet", f"{LIVEBENCH} --example question_id {flags}").loc[MODELS[1]]
    assert row.difference == pytest.approx(0.03056, abs=5e-6)
    assert error(row, freedom) == pytest.approx(expected, abs=5e-5)


def test_livebenchs_repeated_rows_are_a_question(table):
    answer = table("livebench.parquet", "--arm model --metric score --example question_id", code=2)
    assert "twice" in answer["question"]


def test_lm_evals_prompts_have_the_paired_errors(table):
    rows = table("lm-eval", "--arm task --metric acc --example id --baseline plain").loc[
        ["plain", "label", "overall"]
    ]
    assert rows.main_acc.tolist() == [0.69, 0.85, 0.58]
    assert error(rows, 99)[1:].tolist() == pytest.approx([0.0507, 0.0314], abs=5e-5)


def test_inspects_logs_are_of_different_examples(table):
    rows = table("inspect", "--arm model --metric accuracy --example id")
    assert sorted(rows.main_accuracy) == pytest.approx([1 / 3, 1])
    assert set(rows.verdict) == {"baseline", "no verdict"}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("algoperf-trials.csv", "--metric seconds_to_target"),
        ("algoperf-curves.csv", "--metric val_map --step seconds --reach 0.28098"),
    ],
)
@pytest.mark.parametrize(
    ("aggregate", "verdict"), [("mean", "no verdict"), ("median", "not distinguishable")]
)
def test_an_optimizer_that_seldom_reaches_the_target_is_not_better(table, name, flags, aggregate, verdict):
    rows = table(name, f"--arm submission --baseline baseline --aggregate {aggregate} {flags}")
    rows = rows.loc[["baseline", "schedule_free_adamw", "caspr_adaptive"]]
    reached = rows.reached if "--reach" in flags else 1 - rows.failed
    assert (25 * reached).tolist() == pytest.approx([8, 5, 23])
    assert rows.verdict.tolist() == ["baseline", verdict, "better"]


def test_nanogpts_records_end_and_reach_their_target_as_published(table):
    flags = "--arm record --metric val_loss --step step"
    last = table("nanogpt-curves.csv", flags).loc["20260430_muonh"]
    assert [last.n, last.main_val_loss, last.main_val_loss_sd] == pytest.approx(
        [10, 3.278210, 0.001310], abs=5e-7
    )
    reached = table("nanogpt-curves.csv", f"{flags} --reach 3.28").reached
    assert reached[["20260505_newton_muon", "20260610_tuned_baseline_3250"]].tolist() == pytest.approx(
        [14 / 15, 0.8]
    )
