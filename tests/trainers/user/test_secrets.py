"""A trial gets the values of secret variables, and no report, record, MLflow run or printed line does."""

import gzip
import shlex

import pytest
import yaml

import harness
from harness.redaction import RedactedStream, Secrets, is_secret_name

TOKEN = "hush-token-4f9a7c"
INHERITED = "hush-shell-b81d20"
LEAKY = """
import argparse, json, os, sys, time
from pathlib import Path
from urllib.parse import urlparse

def train(config, seed):
    token = os.environ["HF_TOKEN"]
    Path("got.log").write_text(token)
    for piece in (token[:7], token[7:]):
        print(piece, end="", flush=True)
        time.sleep(0.05)
    print(os.environ["OUTER_API_KEY"], file=sys.stderr)
    if config["x"] == 13:
        raise ValueError(f"refused {token}")
    print(f" val_acc=0.51 with {token}")
    return {"val_acc": 0.51}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=int)
    parser.add_argument("--token")
    train(vars(parser.parse_args()), 0)
    token = os.environ["HF_TOKEN"]
    Path("settings.json").write_text(json.dumps({"token": token}))
    run = Path(urlparse(os.environ["MLFLOW_TRACKING_URI"]).path, "0", "run")
    for name in ("metrics", "params", "tags", "artifacts"):
        (run / name).mkdir(parents=True)
    (run / "params" / "HF_TOKEN").write_text(token)
    (run / "tags" / "login").write_text("as " + os.environ["OUTER_API_KEY"])
    (run / "artifacts" / "shell.txt").write_text(os.environ["OUTER_API_KEY"])
"""
SCRIPT = {"command": "python fit.py {args}"}
KINDS = pytest.mark.parametrize("keys", [{"trainer": "fit:train"}, SCRIPT], ids=["function", "script"])


@pytest.fixture(autouse=True)
def leaky_code(request, monkeypatch):
    monkeypatch.setenv("OUTER_API_KEY", INHERITED)
    if "lab" in request.fixturenames:
        request.getfixturevalue("lab").files(fit_py=LEAKY)


def write(lab, **keys):
    study = {"seeds": 1, "recipe": {"x": 1}, "arms": {"a": {}}} | keys
    (lab.folder / "study.yaml").write_text(yaml.safe_dump(study))
    return "study.yaml"


def leaks(lab, output):
    """The places that hold a secret, among the printed output and all files of the store and of the reports."""
    contents = {"the output": output.encode()}
    for path in [*lab.store.rglob("*"), *(lab.folder / "reports").rglob("*")]:
        if path.is_file():
            data = path.read_bytes()
            contents[str(path)] = gzip.decompress(data) if path.suffix == ".gz" else data
    return [place for place, data in contents.items() if b"hush-" in data]


def received(lab):
    return (lab.folder / "got.log").read_text()


@KINDS
def test_a_secret_under_env_reaches_only_the_trial(lab, keys):
    study = write(lab, **keys, env={"WANDB_API_KEY": "hush-key-000111"}, arms={"a": {}, "bad": {"x": 13}})
    output = lab.run(study, "--set", f"env.HF_TOKEN={TOKEN}", code=1)
    assert received(lab) == TOKEN
    assert leaks(lab, output) == []
    assert "refused REDACTED" in output
    assert lab.scores() == {"a": 0.51}


@KINDS
def test_a_setting_that_fills_a_secret_variable_is_hidden(lab, keys):
    study = write(
        lab,
        **keys,
        env={"HF_TOKEN": "{token}", "RECIPE": "{config}"},
        arms={"a": {}, "bad": {"x": 13}, "other": {"token": "hush-7"}},
        recipe={"x": 1, "token": TOKEN},
    )
    # A short value is hidden only by its place, so here the code must not print or save that one.
    lab.files(fit_py=LEAKY.replace('os.environ["HF_TOKEN"]', 'os.environ["HF_TOKEN"].replace("hush-7", "-")'))
    output = lab.run(study, "--dry-run") + lab.run(study, "--check")
    assert received(lab) == TOKEN
    output += lab.run(study, code=1)
    assert leaks(lab, output) == []


def test_results_are_reused_and_retrained(lab):
    study = write(lab, **SCRIPT, env={"HF_TOKEN": TOKEN})
    lab.files(fit_py='open("calls.log", "w").close(); print("val_acc=0.5")')
    calls = lab.folder / "calls.log"
    lab.run(study)
    calls.unlink()
    lab.run(study)
    assert not calls.exists()
    output = lab.run(study, "--retrain")
    assert calls.exists()
    assert leaks(lab, output) == []


def test_the_command_and_best_yaml_take_the_secret_from_the_shell(lab, monkeypatch, no_figures):
    search = {"trials": 2, "space": {"x": [1, 2]}}
    overrides = {"env": {"HF_TOKEN": TOKEN, "PAD_TOKEN": "<padding>"}}
    harness.run_study(write(lab, **SCRIPT, search=search), overrides=overrides)
    assert leaks(lab, "".join(lab.capsys.readouterr())) == []
    assert shlex.split(lab.stored().manifest.command)[-1] == 'env={"PAD_TOKEN": "<padding>"}'
    best = lab.folder / "reports" / "study" / "best.yaml"
    assert "export HF_TOKEN" in yaml.safe_load(best.read_text())["description"]
    monkeypatch.setenv("HF_TOKEN", "hush-from-the-shell")
    output = lab.run(best)
    assert received(lab) == "hush-from-the-shell"
    assert leaks(lab, output) == []


def test_a_short_secret_is_hidden_by_name_and_spoils_no_metric(lab):
    study = write(lab, **SCRIPT, env={"HF_TOKEN": 1})
    assert 'HF_TOKEN="$HF_TOKEN" python fit.py --x 1' in lab.run(study, "--dry-run")
    lab.files(fit_py=LEAKY.replace('print(piece, end="", flush=True)', "pass"))
    lab.run(study)
    assert lab.scores() == {"a": 0.51}
    (run,) = lab.runs()
    assert run.data.params["HF_TOKEN"] == "REDACTED"


def test_a_grid_over_a_secret_is_warned_of(lab):
    keys = {"recipe": {"token": "a"}, "arms": None, "grid": {"token": ["a", "b"]}}
    study = write(lab, **SCRIPT, **keys, env={"HF_TOKEN": "{token}"})
    assert "'token' fills a secret variable" in lab.run(study, "--dry-run")


@pytest.mark.parametrize("size", [1, 2, 5, 9, 100])
def test_secrets_are_hidden_however_a_stream_is_split(size):
    stream = RedactedStream(Secrets(frozenset({"abcdabcd", "abcdabcd-more", 'pass"word/1'})))
    data = b'ab abcdabcd-more abcdabcd "pass\\"word/1" pass%22word%2F1 abcd'
    pieces = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join(pieces) + stream.flush() == b'ab REDACTED REDACTED "REDACTED" REDACTED abcd'


def test_settings_are_told_from_secrets():
    secrets = ["HF_TOKEN", "HF_TOKEN_2", "PGPASSWORD", "AWS_ACCESS_KEY_ID", "KAGGLE_KEY", "DB_PASS"]
    settings = [
        "PAD_TOKEN",
        "EOS_TOKEN_ID",
        "MAX_TOKENS",
        "USE_AUTH_TOKEN",
        "SORT_KEY",
        "PWD",
        "FORWARD_PASS",
    ]
    assert list(filter(is_secret_name, secrets + settings)) == secrets
