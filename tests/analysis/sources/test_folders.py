"""Folders of runs.

Lightning 2.6, Hydra 1.3, Ray 2.61, Sacred 0.8 and Ultralytics 8.4 wrote those in `tests/formats/written`, on
synthetic data. Files and fields that no reader opens were removed. The scores here are what each tool reported.
"""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from analysis import runs
from analysis.figures.learning import later_range

WRITTEN = Path(__file__).parents[2] / "formats" / "written"
REPORTED = {
    "lightning": {"2": [0.7607973, 0.8006644], "16": [0.9136212, 0.8803987]},
    "hydra": {"2": [0.7807, 0.8405], "16": [0.9302, 0.897]},
    "sacred": {"2": [0.7807309, 0.8405316], "16": [0.9302326, 0.8970100]},
    "ray": {"2": [0.6121189, 0.6051871, 0.6153033], "16": [0.7402026, 0.7405387]},
}


def events(folder, points, started=1):
    """Write `acc` by step into an event file, and return the file."""
    path = Path(folder, f"events.out.tfevents.{started}.host")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for step, value in points.items():
            summary = Summary(value=[Summary.Value(tag="acc", simple_value=value)])
            RecordWriter(file).write(Event(wall_time=started, step=step, summary=summary).SerializeToString())
    return path


def version(number, epochs, acc, settings="width: 2\n"):
    folder = Path(f"logs/version_{number}")
    folder.mkdir(parents=True)
    (folder / "hparams.yaml").write_text(settings)
    (folder / "metrics.csv").write_text(
        "epoch,step,acc\n" + "".join(f"{e},{10 * e + 9},{acc}\n" for e in epochs)
    )


def state(folder, steps, best=None, max_steps=20):
    Path(folder).mkdir(parents=True)
    log = [{"step": step, "eval_accuracy": value} for step, value in steps.items()]
    kept = best and f"out/checkpoint-{best}"
    fields = {"global_step": max(steps), "max_steps": max_steps, "best_model_checkpoint": kept}
    Path(folder, "trainer_state.json").write_text(json.dumps(fields | {"log_history": log}))


@pytest.mark.parametrize("tool", REPORTED)
def test_a_tools_runs_give_what_the_tool_reported(follow, tool):
    assert follow(WRITTEN / tool).scores == {
        width: (len(scores), pytest.approx(fmean(scores), abs=1e-6))
        for width, scores in REPORTED[tool].items()
    }


@pytest.mark.parametrize("tool", ["sacred", "ray"])
def test_a_run_that_raised_is_its_arms_loss(follow, tool):
    assert follow(WRITTEN / tool).rows["16"]["failed"] == pytest.approx(1 / 3)


def test_ultralytics_is_scored_at_its_best_epoch(follow):
    scores = [score for _, score in follow(WRITTEN / "ultralytics").scores.values()]
    # It validates `best.pt` once more after training, and prints that.
    assert scores == pytest.approx([0.10575, 0.35124], abs=1e-3)


def test_pytorchs_writer_with_settings_and_lines_of_one_chart(ask):
    from torch.utils.tensorboard import SummaryWriter

    for width in (2, 16):
        with SummaryWriter(f"runs/{width}") as writer:
            for step in range(3):
                writer.add_scalars("acc", {"train": 0.99, "val": width / 20 + step / 100}, step)
            writer.add_hparams({"width": width}, {"final": 1})
    assert ask("runs", "--arm width --metric acc/val").scores == {"2": (1, 0.12), "16": (1, 0.82)}


def test_real_events_that_hold_tensors(real_data, ask):
    answer = ask(real_data.parent / "runs" / "tensorboard", "--metric validation/mean_average_precision")
    assert answer.scores == {"trial_1": (1, 0.034293), "trial_2": (1, 0.283744)}


def test_a_resumed_run_is_one_run_without_the_points_that_were_redone(ask):
    events("runs/a", {0: 0.1, 1: 0.2, 2: 0.9})
    events("runs/a", {2: 0.3, 3: 0.25}, started=2)
    assert ask("runs", "--metric acc").scores == {"a": (1, 0.25)}
    assert ask("runs", "--metric acc --result best").scores == {"a": (1, 0.3)}


def test_a_second_start_in_one_folder_is_a_question(ask):
    events("runs/a", {0: 0.1, 1: 0.2})
    events("runs/a", {0: 0.1, 1: 0.4}, started=2)
    assert ask("runs", "--metric acc").readings == ["--repeated runs", "--repeated last"]
    assert ask("runs", "--metric acc --repeated last").scores == {"a": (1, 0.4)}
    assert ask("runs", "--arm arm --metric acc --repeated runs").scores == {"a": (2, 0.3)}


def test_names_give_the_arm_and_seed_where_nothing_else_does(follow):
    for name, value in {"lora_seed1": 0.5, "lora_seed2": 0.7, "full_seed1": 0.8, "full_seed2": 0.9}.items():
        events(f"runs/{name}", {0: 0.1, 1: value})
    assert follow("runs").scores == {"full": (2, 0.85), "lora": (2, 0.6)}


def test_runs_with_steps_get_the_curves_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (1, 2):
        events(f"runs/a_seed{seed}", {0: 0.1, 1: 0.2, 2: seed / 3})
    assert runs.main(["runs", "--arm", "arm", "--metric", "acc"]) == 0
    assert list(Path("reports/runs").rglob("curves*.png"))


def test_an_untrained_models_loss_does_not_flatten_the_curves():
    def band(values):
        return pd.DataFrame({"min": values, "max": values})

    assert later_range({"a": band([11, *[4] * 10, 3])}) == pytest.approx((2.92, 4.08))
    assert later_range({"a": band(range(12))}) is None


def test_damaged_empty_and_foreign_runs_are_named_and_the_rest_is_read(ask):
    events("runs/whole", {0: 0.1, 1: 0.8})
    cut = events("runs/cut", {0: 0.1, 1: 0.5, 2: 0.9})
    cut.write_bytes(cut.read_bytes()[:-5])
    events("runs/blank", {})
    shutil.copytree(WRITTEN / "sacred" / "1", "runs/other")
    before = {path: path.is_file() and path.read_bytes() for path in Path("runs").rglob("*")}
    answer = ask("runs", "--metric acc")
    assert answer.scores == {"blank": (0, None), "cut": (1, 0.5), "whole": (1, 0.8)}
    assert "truncated or damaged, and is read up to there: cut." in answer.text
    assert "Empty, with no number logged: blank." in answer.text
    assert "Sacred: other" in answer.text
    assert {path: path.is_file() and path.read_bytes() for path in Path("runs").rglob("*")} == before


def test_a_pointer_of_git_lfs_and_a_blank_log_are_named(ask):
    version(0, [0, 1], 0.5)
    version(1, [], 0.5)
    Path("logs/version_1/metrics.csv").write_text("\n")
    events("logs/version_2", {}).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    answer = ask("logs", "--metric acc")
    assert "Empty, with no number logged: version_1, version_2." in answer.text
    assert "git lfs pull would fetch: version_2." in answer.text


def test_a_log_with_decimal_commas_is_not_read_in_part(ask):
    version(0, [0, 1], 0.5)
    version(1, [], 0.5)
    Path("logs/version_1/metrics.csv").write_text("epoch;step;acc\n0;9;0\n1;19;0,75\n")
    answer = ask("logs", "--metric acc")
    assert answer.scores == {"version_0": (1, 0.5)}
    assert "0,75 has a comma" in answer.text


def test_a_python_object_among_the_settings_is_not_built(ask):
    version(0, [0, 1], 0.5, "width: 2\nlayer: !!python/object/apply:os.mkdir [touched]\n")
    assert ask("logs", "--arm width --metric acc").scores == {"2": (1, 0.5)}
    assert not Path("touched").exists()


def test_a_pickle_is_not_loaded(follow):
    shutil.copytree(WRITTEN / "ray", "ray")
    for trial in Path("ray").glob("*/"):
        (trial / "params.pkl").write_bytes(b"cos\nmkdir\n(Vtouched\ntR.")
    assert follow("ray").code == 0
    assert not Path("touched").exists()


def test_versions_are_not_joined_where_either_may_have_been_resumed(ask):
    for number, (epochs, acc) in enumerate([([0, 1], 0.1), ([0, 1], 0.2), ([2, 3], 0.7), ([2, 3], 0.8)]):
        version(number, epochs, acc)
    assert ask("logs", "--metric acc").scores == {"version_2": (1, 0.7), "version_3": (1, 0.8)}


def test_a_run_that_never_logged_the_score_has_not_failed(ask):
    version(0, [0, 1], 0.5)
    version(1, [0, 1], "")
    answer = ask("logs", "--metric acc")
    assert "They never logged acc." in answer.text
    assert "Failed" not in answer.text


def test_trainers_kept_model_is_the_result(ask):
    state("hf/lora", {10: 0.85, 20: 0.7}, best=10)
    assert ask("hf", "--metric eval_accuracy").scores == {"lora": (1, 0.85)}
    assert ask("hf", "--metric eval_accuracy --result last").scores == {"lora": (1, 0.7)}


def test_a_lone_best_checkpoint_is_a_finished_run_and_another_is_not(ask):
    state("hf/done/checkpoint-10", {10: 0.85}, best=10)
    state("hf/going/checkpoint-10", {10: 0.6})
    assert ask("hf", "--metric eval_accuracy").scores == {"done": (1, 0.85), "going": (0, None)}


def test_a_models_size_is_no_seed(ask):
    state("hf/vit-s16", {20: 0.8})
    state("hf/vit-s32", {20: 0.7})
    assert list(ask("hf", "--arm arm --metric eval_accuracy").rows) == ["vit-s16", "vit-s32"]


def mlflow_run(folder, value, meta="status: 3\nlifecycle_stage: active\nstart_time: 1\n"):
    Path(folder, "metrics").mkdir(parents=True)
    Path(folder, "meta.yaml").write_text(meta)
    Path(folder, "metrics", "loss").write_text(f"1 {value} 0\n")
    Path(folder).with_name("meta.yaml").write_text("name: bert\nlifecycle_stage: active\n")


def test_mlflows_infinity_and_an_empty_record_cost_only_their_own_runs(ask):
    mlflow_run("mlruns/1/good", 0.5)
    mlflow_run("mlruns/1/diverged", 1.7976931348623157e308)
    mlflow_run("mlruns/1/killed", 0.1, meta="")
    answer = ask("mlruns", "--metric loss")
    assert answer.scores == {"all runs": (1, 0.5)}
    assert "empty or damaged: 1/killed" in answer.text


def test_mlflows_workspaces_are_not_pooled(ask):
    mlflow_run("mlruns/1/ours", 0.5)
    mlflow_run("mlruns/workspaces/team/2/theirs", 0.9)
    assert "--where workspace=team" in ask("mlruns", "--metric loss").readings
    assert ask("mlruns", "--metric loss --where workspace=team").scores == {"all runs": (1, 0.9)}
