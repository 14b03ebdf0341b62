"""The logs of lm-evaluation-harness and Inspect. Inspect 0.3.298 wrote `written/inspect`, with a mock model."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from harness.errors import InputError
from harness.formats import inspect_logs, lm_eval
from harness.formats.evaluations import pooled_examples

ARCHIVE = Path(__file__).parent / "written" / "inspect" / "epochs.eval"


def mean(examples):
    return fmean(example.score for example in examples)


def test_real_logs_give_the_figures_that_their_tools_reported(real_data):
    files = list((real_data.parent / "runs").rglob("*.json*"))
    (results,) = lm_eval.find_logs(files)
    prompts = lm_eval.read_log(results)
    assert {run.task: mean(pooled_examples([run])) for run in prompts} == {
        "plain": 0.69,
        "label": 0.85,
        "overall": 0.58,
    }
    logs = [run for path in inspect_logs.find_logs(files) for run in inspect_logs.read_log(path)]
    assert [(len(found), mean(found)) for found in (pooled_examples([run]) for run in logs)] == [
        (3, 1 / 3),
        (5, 1),
    ]


def test_an_archive_gives_each_scorer_and_reducer_its_own_examples():
    (run,) = inspect_logs.read_log(ARCHIVE)
    means = {metric: mean(examples) for metric, examples in run.examples.items()}
    assert means == pytest.approx(run.metrics)
    assert means["match/mean/accuracy"] == pytest.approx(13 / 24)
    assert means["match/max/accuracy"] == pytest.approx(10 / 12)
    assert run.settings["skill"] == 5


def test_an_archive_that_is_cut_short_is_named(tmp_path):
    (tmp_path / "cut.eval").write_bytes(ARCHIVE.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.eval.*cut short"):
        inspect_logs.read_log(tmp_path / "cut.eval")


@pytest.fixture
def two_tasks(tmp_path):
    figures = {"em,strict": 0.5, "em_stderr,strict": 0.5, "em,loose": 1.0, "bleu,strict": 30.0}
    log = {"results": {"all": {"em,strict": 0.5}, "a": figures, "b": figures}, "versions": {}}
    log |= {"config": {"model_args": "pretrained=m,dtype=half"}, "group_subtasks": {"all": ["a", "b"]}}
    path = tmp_path / "mine_2026-01-02T03-04-05.6.json"
    path.write_text(json.dumps(log))
    samples = [(0, "strict", 0), (1, "strict", 1), (0, "loose", 1), (1, "loose", True)]
    lines = [json.dumps({"doc_id": id, "filter": name, "em": em, "bleu": 1}) for id, name, em in samples]
    for task in "ab":
        lm_eval.samples_file(path, task).write_text("\n".join(lines))
    return lm_eval.read_log(path)


def test_tasks_are_clusters_and_filters_are_kept_apart(two_tasks):
    found = [example[:3] for example in pooled_examples(two_tasks)]
    assert found == [("a/0", 0, "a"), ("a/1", 1, "a"), ("b/0", 0, "b"), ("b/1", 1, "b")]
    assert mean(pooled_examples(two_tasks, "em,loose")) == 1


def test_a_metric_of_the_whole_corpus_has_no_scores_by_example(two_tasks):
    with pytest.raises(InputError, match="not the mean"):
        pooled_examples(two_tasks, "bleu,strict")
