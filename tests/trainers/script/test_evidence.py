"""A trial keeps all that it gave, and the study reads it as it asks."""

import json
import re
from pathlib import Path

import pytest

import analysis
from analysis import report
from harness import numerals, status, study
from harness.trainers.script import evidence

START = "import json, os, sys\nx, out = float(sys.argv[1]), sys.argv[2]\nopen('calls', 'a').write('.')\n"
EVERY_SOURCE = """
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
writer = EventFileWriter("runs/one")
for step, value in ((100, 10), (250, 30), (900, 20)):
    print(f"at {step} it reached {value / 100}")
    event = Event(step=step)
    event.summary.value.add(tag="charts/return", simple_value=value)
    writer.add_event(event)
writer.close()
json.dump({"test": {"accuracy": 0.625}}, open(out + "/results.json", "w"))
"""
TWO_READINGS = "print(f'Top-1 accuracy: {60 + x}\\nTop-5 accuracy: {90 + x}')"


def script(lab, body, **keys):
    Path("fit.py").write_text(START + body)
    return lab.write(**{"command": "python fit.py {x} {dir}", "recipe": {"x": 1}} | keys)


def calls():
    return len(Path("calls").read_text())


def printed_json(lab, main, *arguments, code=0):
    assert main([*map(str, arguments), "--json"]) == code
    return json.loads(lab.capsys.readouterr().out)


def test_every_way_of_reading_a_trial_trains_it_once(lab):
    returns = {"return": {"tensorboard": "charts/return"}}
    for keys, expected in (
        ({"metrics": {"reached": r"at (?P<step>\d+) it reached (?P<value>\S+)"}, "result": "best"}, 0.3),
        ({"metrics": {"acc": {"file": "{dir}/results.json", "key": "test.accuracy"}}}, 0.625),
        ({"metrics": "tensorboard"}, 20),
        ({"metrics": returns, "result": {"mean_of_last": 2}}, 25),
    ):
        lab.run(script(lab, EVERY_SOURCE, **keys))
        assert lab.scores() == {"default": expected}
        for path in Path("runs").rglob("*tfevents*"):
            path.unlink()
    curve = analysis.load_study("study").curves.query("metric == 'return'")
    assert (curve.position.tolist(), set(curve.clock), calls()) == ([100, 250, 900], {"step"}, 1)


def test_evidence_that_was_not_kept_is_trained_for_and_a_line_says_so(lab, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_OUTPUT_BYTES", 60_000)
    body = "print('.' * 99 + '\\n' * 100_000 + 'acc=0.5 and then 0.25')"
    lab.run(script(lab, body))
    output = lab.run(script(lab, body, metrics={"then": r"then (\S+)"}))
    assert "the whole of their long output" in output
    assert (lab.scores(), calls()) == ({"default": 0.25}, 2)


def test_a_question_stops_the_study_and_its_yaml_settles_it_without_that_trial_again(lab):
    path = script(lab, TWO_READINGS, grid={"x": [1, 2, 3]})
    for _ in range(2):
        output = lab.run(path, "--workers", 1, code=2)
        assert "line 2: Top-5 accuracy: 91.0" in output
        assert calls() == 1
    (asked,) = printed_json(lab, study.main, path, "--no-figures", code=2)
    assert [candidate["value"] for candidate in asked["candidates"]] == [61, 91]
    assert "table" not in asked
    Path("answered.yaml").write_text(f"{path.read_text()}\n{asked['candidates'][0]['yaml']}")
    lab.run("answered.yaml")
    assert lab.scores("answered") == {"x=1": 61, "x=2": 62, "x=3": 63}
    assert calls() == 3


def test_json_holds_the_rows_of_the_csv_file_and_nothing_else(lab, no_figures):
    path = script(lab, "print(f'acc={x / 3}')", grid={"x": [1, 2]})
    (found,) = printed_json(lab, study.main, path)
    table = lab.table()
    assert found["table"] == table.astype(object).where(table.notna(), None).to_dict("records")
    assert list(found["table"][0]) == list(table)
    assert found["name"] == "study"
    assert printed_json(lab, report.main) == [found]


@pytest.mark.parametrize(("pattern", "words"), [("acc (", "compiles"), (r"acc \S+", "with a group")])
def test_a_bad_pattern_is_refused_before_training(lab, pattern, words):
    assert words in lab.run(script(lab, "", metrics={"acc": pattern}), code=2)
    assert not Path("calls").exists()


def test_a_pattern_that_never_matches_shows_the_nearest_lines(lab):
    body = "print('Loading 3 files\\nlr 0.1\\ntook 2 s\\nsaved 1 model\\nvalidation loss = 1.5')"
    output = lab.run(script(lab, body, metrics={"loss": r"val loss (\S+)"}), code=2)
    assert re.search(r"nearest lines of its output:\n  validation loss = 1.5", output)


def test_each_numbers_origin_is_on_the_page_and_in_the_status(lab):
    lab.run(script(lab, "print('<b> start')\nprint('<i> val_acc: 0.75')"))
    assert "stdout, line 2: &lt;i&gt; val_acc: 0.75" in Path("reports/study/index.html").read_text()
    assert "val_acc: stdout, line 2: <i> val_acc: 0.75" in lab.call(status.main)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("print('kendall=0.4')", "Higher kendall is assumed to be better"),
        ("print('acc=0.4')", "the script gets no seed"),
        (
            "import traceback\nprint('acc=0.4')\ntry: 1 / 0\nexcept Exception: traceback.print_exc()",
            "may have ended early: default (seed 0). ZeroDivisionError",
        ),
    ],
)
def test_the_table_says_what_a_reader_must_know(lab, body, words):
    lab.run(script(lab, body))
    assert words in Path("reports/study/table.md").read_text()


@pytest.mark.parametrize("keys", [{"grid": {"x": [1, 2]}}, {"search": {"trials": 8, "space": {"x": [1, 2]}}}])
def test_trials_that_give_different_metrics_are_not_compared(lab, keys):
    output = lab.run(script(lab, "print('acc=0.5' if x == 1 else 'f1=0.5')", **keys), code=2)
    assert "would be scored on different metrics" in output


@pytest.mark.parametrize("folder", ["mlruns", "artifacts/store"])
def test_a_rounded_bar_does_not_hide_mlflow_wherever_the_store_is(lab, folder):
    body = "import mlflow\nmlflow.log_metric('val_acc', 0.73456)\nprint('9/9 [00:01<00:00, 5it/s, val_acc=0.735]')"
    if folder != "mlruns":
        Path("artifacts").mkdir()
        lab.store = lab.new_store(lab.folder / folder)
    lab.run(script(lab, body), "--store", lab.store)
    assert lab.scores() == {"default": 0.73456}


def test_a_table_that_every_run_rewrites_gives_each_trial_its_own_row(lab):
    body = "old = open('results.csv').read() if os.path.exists('results.csv') else 'x,val_acc\\n'\n"
    body += "open('results.csv', 'w').write(old + f'{x},{1 / x}\\n')"
    lab.run(script(lab, body, grid={"x": [2, 4, 5]}, result="best"))
    assert lab.scores() == {"x=2": 0.5, "x=4": 0.25, "x=5": 0.2}


def test_the_points_before_a_kill_are_kept(lab):
    body = """
if not os.path.exists(out + "/checkpoint"):
    print("epoch=1 val_acc=0.9")
    open(out + "/checkpoint", "w").close()
    os.kill(os.getpid(), 9)
print("epoch=2 val_acc=0.5")
"""
    lab.run(script(lab, body, result="best"))
    assert lab.scores() == {"default": 0.9}
    assert calls() == 2


def test_a_temporary_file_that_compiled_code_wrote_is_no_input(lab):
    body = """
import sqlite3, tempfile
with tempfile.TemporaryDirectory(dir=".") as folder:
    sqlite3.connect(folder + "/model").execute("create table weights (x)")
    open(folder + "/model", "rb").read()
print("acc=0.5")
"""
    path = script(lab, body)
    lab.run(path)
    assert "0 trial(s) to train" in lab.run(path)
    assert calls() == 1


def test_torch_save_can_still_be_pickled(lab):
    lab.run(script(lab, "import pickle, torch\npickle.dumps(torch.save)\nprint('acc=1')"))
    assert lab.scores() == {"default": 1}


def test_predictions_keep_their_classes_and_their_splits(lab):
    rows = "split,label,prediction\ntrain,01,01\ntrain,01,01\ndev,01,001\ndev,001,001\n"
    lab.run(script(lab, f"open(out + '/predictions.csv', 'w').write({rows!r})"))
    assert lab.scores() == {"default": 0.5}


def test_a_hidden_test_set_is_not_scored_as_all_wrong(lab):
    body = "open(out + '/predictions.csv', 'w').write('label,prediction\\na,a\\nb,a\\n')\n"
    body += "open(out + '/test_predictions.csv', 'w').write('label,prediction\\n,a\\n,b\\n')"
    assert "that have no label are left out" in lab.run(script(lab, body))
    assert set(lab.results().split) == {"dev"}
    assert lab.scores() == {"default": 0.5}


def test_a_change_to_how_numbers_are_read_outdates_stored_readings(monkeypatch):
    before = evidence.reader_version.__wrapped__()
    monkeypatch.setattr(numerals, "__file__", __file__)
    assert evidence.reader_version.__wrapped__() != before
