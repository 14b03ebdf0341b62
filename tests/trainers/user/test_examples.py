"""Studies of a user's code with scores by example, and deterministic evaluations."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support import ROOT

CODE = """
def evaluate(skill):
    open("calls", "a").write(".")
    return [{"id": f"q{i}", "score": (i * 7 + 3 * skill) % 10 < skill, "cluster": i // 5} for i in range(40)]

def train(config, seed):
    return {"examples": [{"id": row["id"], "score": row["score"]} for row in evaluate(config["skill"])]}

if __name__ == "__main__":
    import sys
    rows = [f"{row['id']},{row['score']},{row['cluster']}" for row in evaluate(int(sys.argv[1]))]
    open(sys.argv[2] + "/scores.csv", "w").write("\\n".join(["id,score,topic", *rows]))
"""
SCRIPT = {"command": "python fit.py {skill} {dir}", "examples": {"file": "{dir}/scores.csv"}}
FUNCTION = {"trainer": "fit:train"}
RIGHT = {skill: ((np.arange(40) * 7 + 3 * skill) % 10 < skill).astype(float) for skill in (3, 9)}
GAINS = RIGHT[9] - RIGHT[3]


def write(lab, kind, code=CODE, **keys):
    lab.files(fit_py=code)
    return lab.write(**{"recipe": {"skill": 3}, "grid": {"skill": [3, 9]}} | kind | keys)


def run(lab, *arguments, code=0):
    return " ".join(lab.run(*arguments, code=code).split())


def interval(lab):
    return lab.table()[["difference_low", "difference_high"]].iloc[1].tolist()


@pytest.mark.parametrize("kind", [SCRIPT, FUNCTION])
def test_a_deterministic_evaluation_runs_once_and_gets_the_paired_test(lab, kind):
    output = run(lab, write(lab, kind, deterministic=True, seeds=None))
    assert Path("calls").read_text() == ".."
    assert interval(lab) == pytest.approx(list(stats.ttest_1samp(GAINS, 0).confidence_interval()))
    assert lab.table().verdict[1] == "better"
    assert "has no {seed}" not in output
    assert f"fixes {(GAINS > 0).sum()}" in Path("reports/study/index.html").read_text()


def test_runs_that_repeat_exactly_need_neither_the_key_nor_a_seed(lab):
    assert "set 'deterministic: true'" in run(lab, write(lab, SCRIPT))
    assert lab.table().verdict[1] == "no verdict"
    assert "has no {seed}" not in run(lab, write(lab, SCRIPT, seeds=2))
    assert interval(lab) == pytest.approx(list(stats.ttest_1samp(GAINS, 0).confidence_interval()))


def test_seeds_show_up_an_evaluation_that_is_not_deterministic(lab):
    code = CODE.replace('config["skill"]', 'config["skill"] - seed')
    assert "but the runs of" in run(lab, write(lab, FUNCTION, code, deterministic=True, seeds=2))
    declared = interval(lab)
    lab.run(write(lab, FUNCTION, code, seeds=2))
    assert interval(lab) == declared


def test_adding_examples_or_clusters_trains_nothing(lab):
    lab.run(write(lab, SCRIPT, CODE + "    print('acc=0.5')", examples=None))
    examples = SCRIPT["examples"] | {"cluster": "topic"}
    lab.run(write(lab, SCRIPT, CODE + "    print('acc=0.5')", examples=examples, deterministic=True))
    by_cluster = GAINS.reshape(8, 5).mean(1)
    assert interval(lab) == pytest.approx(list(stats.ttest_1samp(by_cluster, 0).confidence_interval()))
    assert Path("calls").read_text() == ".."


def test_a_row_of_totals_is_no_example(lab):
    code = CODE.replace("*rows]", "*rows, f'total,{4 * int(sys.argv[1])},']")
    lab.run(write(lab, SCRIPT, code, deterministic=True))
    assert lab.table().main_score.tolist() == [0.3, 0.9]


def test_the_examples_outlive_the_trials_folder(lab):
    path = write(lab, SCRIPT, deterministic=True)
    lab.run(path)
    shutil.rmtree(lab.store / "checkpoints")
    lab.run(path)
    assert lab.table().main_score.tolist() == [0.3, 0.9]
    assert Path("calls").read_text() == ".."


@pytest.mark.parametrize(
    ("old", "new", "script_code", "words"),
    [
        ('f"q{i}"', 'f"q{i % 39}"', 2, "the id 'q0' occurs twice"),
        ("% 10 < skill", "% 10 < skill or 'wrong'", 2, "is 'wrong', which is not a number"),
        ("(i * 7 + 3 * skill) % 10 < skill", "float('nan')", 1, "it diverged"),
    ],
)
@pytest.mark.parametrize("kind", [SCRIPT, FUNCTION])
def test_bad_examples_get_a_message_that_names_the_cause(lab, kind, old, new, script_code, words):
    assert words in run(
        lab, write(lab, kind, CODE.replace(old, new)), code=script_code if kind is SCRIPT else 1
    )


@pytest.mark.parametrize(
    ("code", "examples", "words"),
    [
        (CODE.replace("range(40)", "range(37 + skill // 3)"), {}, "it has 2 others, such as 'q38'"),
        (CODE.replace("i // 5", "0"), {"cluster": "topic"}, "all the examples are in one cluster"),
    ],
)
def test_examples_that_allow_no_test_give_no_verdict(lab, code, examples, words):
    assert words in run(
        lab, write(lab, SCRIPT, code, examples=SCRIPT["examples"] | examples, deterministic=True)
    )
    assert lab.table().verdict[1] == "no verdict"


def test_examples_whose_mean_is_a_reported_loss_are_not_maximised_unasked(lab):
    code = CODE + "    print(f'val_error=0.{sys.argv[1]}')"
    assert "objective: val_error" in run(lab, write(lab, SCRIPT, code, deterministic=True), code=2)
    lab.run(write(lab, SCRIPT, code, deterministic=True, objective="val_error"))
    assert lab.table().verdict[1] == "worse"


def test_an_objective_that_is_another_number_is_a_question(lab):
    path = write(lab, SCRIPT, CODE + "    print('val_loss=2.5')", objective="val_loss")
    assert "its val_loss is 2.5, and the mean of its examples is 0.3" in run(lab, path, code=2)


@pytest.mark.parametrize(
    ("returned", "metric", "has_examples"),
    [
        ("{'acc': 0.5, 'examples': 400}", "acc", False),
        ("{'acc': 0.5, 'examples': {'train': 300, 'dev': 100}}", "acc", False),
        ("{'acc': 0.5, 'examples': ['a generated text']}", "acc", False),
        ("{'acc': 0.5, 'examples': [1, 0]}", "acc", True),
        ("{'examples': {'a': 1, 'b': 0}}", "score", True),
        (
            "{'loss': 2.0, 'examples': __import__('pandas').DataFrame({'id': [4, 7], 'score': [1, 0]})}",
            "score",
            True,
        ),
    ],
)
def test_only_scores_count_as_a_functions_examples(lab, returned, metric, has_examples):
    lab.run(write(lab, FUNCTION, f"def train(config, seed): return {returned}", grid=None))
    assert lab.table()[f"main_{metric}"][0] == 0.5
    assert lab.stored().trials[0].result.has_predictions == has_examples


COPIES_LOGS = """
import shutil, sys
for path in sys.argv[2:]:
    shutil.copy(path, sys.argv[1])
"""


def test_inspects_archive_is_read_as_it_is(lab):
    log = ROOT / "tests/formats/written/inspect/epochs.eval"
    lab.run(
        write(lab, {"command": f"python fit.py {{dir}} {log}", "examples": "inspect"}, COPIES_LOGS, grid=None)
    )
    (trial,) = lab.stored().trials
    scores = trial.predictions(None).prediction
    assert len(scores) > 1
    assert lab.scores() == {"default": pytest.approx(scores.mean())}


def test_a_tool_that_wrote_no_log_is_told_how_to(lab):
    path = write(lab, {"command": "python fit.py {skill}", "examples": "lm-eval"}, "print('acc=0.5')")
    assert "Add --output_path {dir} --log_samples" in run(lab, path, code=1)


def test_real_logs_of_lm_eval_give_the_paired_errors(lab, real_data):
    code = """
    import json, shutil, sys
    from pathlib import Path
    logs, task, out = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    (results,) = logs.glob("results_*")
    log = json.loads(results.read_text())
    (out / results.name).write_text(json.dumps(log | {"results": {task: log["results"][task]}}))
    shutil.copy(*logs.glob(f"samples_{task}_*"), out)
    """
    keys = {
        "recipe": {"task": "plain"},
        "grid": {"task": ["plain", "label", "overall"]},
        "deterministic": True,
    }
    command = f"python fit.py {real_data.parent / 'runs/lm-eval'} {{task}} {{dir}}"
    lab.run(write(lab, {"command": command, "examples": "lm-eval"}, code, **keys))
    table = lab.table()
    assert table.main_acc.tolist() == [0.69, 0.85, 0.58]
    errors = (table.difference_high - table.difference)[1:] / stats.t.ppf(0.975, 99)
    assert errors.tolist() == pytest.approx([0.0507, 0.0314], abs=5e-5)
