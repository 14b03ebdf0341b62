import pytest

import harness
from harness.files import PACKAGED


def write(lab, body, **keys):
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
    assert seen == [111, 111, 112, 122, 222] and (lab.folder / "calls").read_text() == "...."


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
