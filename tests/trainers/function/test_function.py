import os
import re
from pathlib import Path

import pytest
import torch

import analysis
import harness
from harness.errors import TrialError
from harness.files import PACKAGED
from harness.metrics import usual_direction
from harness.trainers.function import forkserver
from harness.trainers.user.predictions import given_rows


def write(lab, body, **keys):
    """Write `body` as the module `mine`, and return the path of a study of `mine:train`."""
    (lab.folder / "mine.py").write_text(body)
    return lab.write(trainer="mine:train", recipe={"k": 1, "data": "input.txt"}, **keys)


def scores(lab):
    return lab.results().query("split == 'dev' and task == 'main'").groupby("arm").value.mean().to_dict()


def test_the_shipped_example_gets_a_table_with_predictions(lab):
    output = lab.run(PACKAGED / "examples/spirals.yaml", "--profile", "smoke", "--seeds", 2)
    assert "width=64, activation=Tanh" in output
    trial = lab.stored("spirals").trials[0]
    frame = trial.predictions(None)
    assert trial.result.metrics["dev/overall/score"] == (frame.label == frame.prediction).mean()
    assert [sorted(epoch.metrics) for epoch in trial.result.epochs] == [
        ["dev/main/accuracy", "dev/overall/score", "train/main/loss"]
    ] * 2


@pytest.mark.parametrize(
    ("predictions", "accuracy", "note"),
    [
        ([0.0, 1.0, 1.0, 1.0], 0.75, ""),
        ([0.1, 0.6, 0.9, 0.8], 0.75, "fractions and not classes"),
        (["no", "yes", "yes", "yes"], 0, "No prediction is one of the labels"),
    ],
)
def test_predictions_that_are_not_the_labels_classes(lab, predictions, accuracy, note):
    result = {"accuracy": 0.75, "predictions": {"label": [0, 0, 1, 1], "prediction": predictions}}
    output = lab.run(write(lab, f"def train(config, seed):\n    return {result}\n"))
    assert lab.table().main_accuracy.item() == accuracy
    assert note in " ".join(output.split())


def test_probabilities_beside_labels_that_are_words_are_refused():
    with pytest.raises(TrialError, match="floats in one column"):
        given_rows({"dev": {"label": ["cat", "dog"], "prediction": [0.1, 0.9]}})


def test_results_are_cached_until_the_source_a_helper_or_a_named_file_changes(lab):
    body = "import helper\ndef train(config, seed):\n    open('calls', 'a').write('.')\n"
    body += "    return {'m': helper.N + int(open(config['data']).read()) + %d}\n"
    files = {"helper.py": "N = 1", "input.txt": "10", "mine.py": body % 100}
    study = write(lab, files["mine.py"])
    for name, text in files.items():
        (lab.folder / name).write_text(text)
    seen = []
    for name, text in [
        ("other.py", ""),
        ("other.py", "1"),
        ("helper.py", "N = 2"),
        ("input.txt", "20"),
        ("mine.py", body % 200),
    ]:
        (lab.folder / name).write_text(text)
        lab.run(study)
        seen.append(scores(lab)["default"])
    assert seen == [111, 111, 112, 122, 222]
    assert (lab.folder / "calls").read_text() == "...."


def test_a_loss_is_minimised(lab):
    body = "def train(config, seed):\n    return {'loss': config['k'] + seed * config['k'] / 100}\n"
    lab.run(write(lab, body, seeds=5, arms={"high": {"k": 2}, "low": {"k": 1}}))
    row = next(
        line
        for line in (lab.folder / "reports/study/table.md").read_text().splitlines()
        if line.startswith("| low")
    )
    assert "better" in row


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("raise ValueError('my mistake')", "my mistake"),
        ("raise SystemExit(3)", "SystemExit"),
        ("return {'m': float('nan')}", "not finite"),
        ("return None", "must be a number"),
        ("return {'predictions': {'label': [1, 2], 'prediction': [1]}}", "shape"),
    ],
)
def test_a_bad_call_fails_its_own_trial(lab, line, message):
    body = f"def train(config, seed):\n    if config['k'] == 2:\n        {line}\n    return {{'m': 1.0}}\n"
    assert message in lab.run(write(lab, body, arms={"good": {}, "bad": {"k": 2}}), code=1)
    assert scores(lab) == {"good": 1}


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ("def other(): ...", [], "defines no 'train'"),
        ("def train(:", [], "mine.py:1"),
        ("def train(): ...", ["--set", "trainer=absent:train"], "no module 'absent'"),
        ("def train(): ...", ["--set", "dta=1"], "Did you mean 'data'?"),
    ],
)
def test_mistakes_are_found_before_training(lab, body, flags, message):
    assert message in lab.run(write(lab, body), *flags, code=2)


def test_the_python_api_takes_a_mapping_and_returns_frames(lab):
    (lab.folder / "mine.py").write_text("def train(config, seed):\n    return config['k'] * 10 + seed\n")
    study = {"trainer": "mine:train", "recipe": {"k": 0, "j": 0}, "grid": {"k": (1, 2)}}
    frames = harness.run_study(study, name="api", seeds=2, overrides={"j": 1}, quiet=True)
    assert frames.results.query("task == 'main'").value.tolist() == [10, 11, 20, 21]
    assert lab.capsys.readouterr().out == ""
    with pytest.raises(harness.InputError, match="Did you mean 'seeds'"):
        harness.run_study(study | {"seed": 1})


def test_untidy_metrics_and_fractional_epochs_keep_their_numbers(lab):
    body = """
def train(config, seed, report):
    for epoch in (0.5, 1.0, 1.5, 2.0):
        report(**{"epoch": epoch, "val/acc": epoch / 4, "note": "text"})
    return {"epoch": 2.0, "val/acc": 0.5, "recall@10": 0.4, "by class": {"cat": 0.1}, "file": "a.pt", "f1s": [0.2]}
"""
    assert "The score is val/acc, and higher is better" in lab.run(write(lab, body))
    found = dict(lab.results().query("task == 'main'")[["metric", "value"]].values)
    assert found == {"epoch": 2, "val/acc": 0.5, "recall@10": 0.4, "by class.cat": 0.1, "f1s.0": 0.2}
    assert analysis.load_study("study").curves.query("task == 'main'").value.tolist() == [
        0.125,
        0.25,
        0.375,
        0.5,
    ]
    assert lab.runs()[0].data.metrics["final/dev/main/recall_10"] == 0.4


@pytest.mark.parametrize(
    "name",
    [
        "cer",
        "val_CER",
        "eval/wer",
        "fid",
        "mape",
        "top1_err",
        "val_loss",
        "valMSE",
        "cross_entropy",
        "lpips",
        "neg_log_likelihood",
        "neg_loss",
    ],
)
def test_usual_error_rates_are_minimised(name):
    assert usual_direction(name) == "minimize"


@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "dice",
        "cider",
        "f1",
        "cancer_auc",
        "confidence",
        "test_neg_log_loss",
        "neg_mean_squared_error",
        "neg_mse",
        "neg_precision",
    ],
)
def test_other_metrics_are_maximised(name):
    assert usual_direction(name) == "maximize"


def test_keys_and_texts_keep_their_types_both_ways(lab):
    lab.files(
        fit_py="""
        def train(config, seed):
            assert config["tags"] == ["1e5", "08", "yes", "NULL"] and config["quoted"] == {"1": 2}
            return config["weights"][1] * config["scale"]
        """,
        typed_yaml="""
        trainer: fit:train
        seeds: 1
        recipe: {weights: {0: 1.0, 1: 1.0}, quoted: {"1": 2}, tags: ["1e5", "08", "yes", "NULL"], scale: 1}
        arms: {plain: {}, merged: {weights: {1: 5.0}}, dotted: {weights.1: 7.0}}
        search: {trials: 2, confirm: 0, space: {weights: [{1: 2.0}, {1: 3.0}]}}
        """,
    )
    lab.run("typed.yaml")
    assert sorted(lab.scores("typed").values()) == [1, 2, 3, 5, 7]
    lab.run("reports/typed/best.yaml", "--retrain")
    assert lab.scores("best") == {"default": 3}
    recipe = {"weights": {1: 4}, "quoted": {"1": 2}, "tags": ("1e5", "08", "yes", "NULL"), "scale": 2}
    assert harness.run_study({"trainer": "fit:train", "recipe": recipe}, seeds=1).table.main_score.item() == 8


def test_classes_are_matched_by_label_across_trials(lab):
    body = """
def train(config, seed):
    labels = ["cat", "dog", "fox"] * 20
    wrong = {3 * config["k"] + seed: "dog" if config["k"] == 1 else "ant"}
    return {"predictions": {"label": labels, "prediction": [wrong.get(i, y) for i, y in enumerate(labels)]}}
"""
    arms = {"a": {}, "b": {"k": 2}, "c": {"k": 3}, "vote": {"ensemble": ["a", "b", "c"]}}
    lab.run(write(lab, body, arms=arms, seeds=3))
    table = analysis.load_study("study").table.set_index("arm")
    assert table.main_accuracy["vote"] == 1
    assert "no verdict" not in set(table.verdict)


def test_a_finished_trials_folder_is_kept_within_the_budget(lab):
    study = write(
        lab,
        "def train(config, seed, report):\n    (report.folder / 'best.pt').write_text('w')\n    return 1\n",
    )
    folder = re.search(r"its files are in (\S+)", lab.run(study))[1]
    assert [path.name for path in Path(folder).iterdir()] == ["best.pt"]
    assert "Deleted the weights of 2" in lab.run(study, "--seeds", 2, "--disk-budget", 0)
    assert not Path(folder).exists()


def test_an_interrupted_function_finds_its_checkpoint_unless_its_code_changed(lab):
    body = """
import os
def train(config, seed, report):
    saved = report.folder / "done"
    for epoch in range(int(saved.read_text()) + 1 if saved.exists() else 1, 5):
        report(epoch=epoch, quality=epoch)
        saved.write_text(str(epoch))
        open("epochs", "a").write(str(epoch))
        if epoch == 2 and os.path.exists(".fail/now"):
            raise ValueError
    return {"quality": N}
N = __import__("extra").N
"""
    study = write(lab, body)
    for edit, epochs in (("N = 1", "1234"), ("N = 2", "121234")):
        lab.files(extra_py="N = 1")
        Path("epochs").write_text("")
        Path(".fail/now").mkdir(parents=True)  # Hidden, so that it is none of the trial's inputs.
        lab.run(study, "--retrain", code=1)
        Path(".fail/now").rmdir()
        lab.files(extra_py=edit)
        lab.run(study)
        assert Path("epochs").read_text() == epochs
        assert [epoch.metrics["dev/main/quality"] for epoch in lab.stored().trials[0].result.epochs] == [
            1,
            2,
            3,
            4,
        ]


def test_trials_share_no_state_and_import_torch_once_between_them(lab):
    (lab.folder / "torch").mkdir()
    body = """
import os, sys
loaded = "torch" in sys.modules
import torch
def train(config, seed):
    clean = not hasattr(torch, "left_behind") and "LEFT_BEHIND" not in os.environ
    torch.left_behind, os.environ["LEFT_BEHIND"] = 1, "1"
    return {"clean": clean, "loaded": loaded, "drawn": torch.rand(()).item()}
"""
    lab.run(write(lab, body, seeds=3))
    found = lab.results().pivot(index="seed", columns="metric", values="value")
    assert found.clean.tolist() == [1, 1, 1]
    assert found.loaded.tolist() == [0, 1, 1]
    expected = [torch.rand((), generator=torch.Generator().manual_seed(seed)).item() for seed in range(3)]
    assert found.drawn.tolist() == pytest.approx(expected)


def test_two_studies_with_equal_files_each_run_their_own_module(lab):
    fit = """
    import os, sys
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "src"))
    from net import V
    def train(config, seed): return V
    """
    study = "trainer: fit:train\nseeds: 1"
    for name, value in (("one", 1), ("two", 2)):
        lab.files(
            **{f"{name}__fit_py": fit, f"{name}__src__net_py": f"V = {value}", f"{name}__{name}_yaml": study}
        )
    for _ in range(2):
        lab.run("one/one.yaml", "two/two.yaml")
        assert (lab.scores("one"), lab.scores("two")) == ({"default": 1}, {"default": 2})


def test_a_pool_closes(lab):
    body = """
import multiprocessing, time
def job(seconds):
    time.sleep(seconds)
    return seconds
def train(config, seed):
    with multiprocessing.Pool(2) as pool:
        return next(pool.imap_unordered(job, [0.1, 600, 600]))
"""
    lab.run(write(lab, body, timeout="60s"))
    assert lab.scores() == {"default": 0.1}


def test_hydras_syntax_gets_a_note(lab):
    (lab.folder / "mine.py").write_text("def train(config, seed):\n    return 1\n")
    study = lab.write(trainer="mine:train", recipe={"defaults": ["base"], "lr": 1, "decay": "${lr}"})
    assert "your code gets decay, defaults as written" in lab.run(study, "--dry-run")


def test_set_still_means_the_recipe_where_it_has_a_key_that_the_study_has_too(lab):
    (lab.folder / "mine.py").write_text("def train(config, seed):\n    return config['timeout']\n")
    lab.run(lab.write(trainer="mine:train", recipe={"timeout": 1}), "--set", "timeout=7", "--set", "gpus=0")
    assert lab.scores() == {"default": 7}


def test_where_a_fork_is_unsafe_each_trial_starts_an_interpreter(lab, monkeypatch):
    monkeypatch.setattr(forkserver, "CAN_FORK", False)
    body = "import os\ndef train(config, seed):\n    return {'parent': os.getppid(), 'n': int(open('n.txt').read())}\n"
    lab.files(n_txt="1")
    study = write(lab, body)
    lab.run(study)
    assert lab.scores() == {"default": os.getpid()}
    lab.files(n_txt="2")
    assert "because n.txt changed" in lab.run(study)
