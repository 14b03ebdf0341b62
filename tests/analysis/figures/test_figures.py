from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import rcParams
from matplotlib.text import Text

from analysis.curves import curve, gap, other_curves
from analysis.error_analysis import agreement, changed_examples, confusion_frame
from analysis.figures.canvas import Canvas
from analysis.figures.confusion import normalised
from analysis.figures.gallery import draw_all, file_stems
from analysis.findings import Findings
from analysis.frames import curves_frame, steps_frame
from analysis.measures import TOTAL, Measure
from tests.analysis.factory import TASKS, loss_trial, search_study, study, study_of, trial_from


def yes_or_no(**arms):
    """Four examples labelled 0, 0, 1, 1, and each arm's predictions as a string for each seed."""
    columns = {"split": "dev", "task": "qqp", "id": list("dcba"), "text_a": list("DCBA"), "text_b": None}
    frame = pd.DataFrame(columns | {"label": [0.0, 0, 1, 1]})
    trials = [
        trial_from(arm, seed, frame.assign(prediction=list(map(float, row))), {"qqp": TASKS["qqp"]}, ())
        for arm, rows in arms.items()
        for seed, row in enumerate(rows.split())
    ]
    return Findings(study_of(trials))


def test_every_figure_comes_as_png_and_pdf(awkward_report):
    stems = {path.stem for path in awkward_report.files if path.suffix == ".png"}
    assert {"differences", "curves", "gap", "losses", "scatter-sts", "only-right", "overlap"} < stems
    assert sum(stem.startswith("confusion-") for stem in stems) == 3
    for stem in stems:
        assert (awkward_report.folder / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert (awkward_report.folder / f"{stem}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("search", [False, True])
def test_every_figure_names_its_source_and_no_label_is_cut_off(awkward_study, monkeypatch, search):
    findings, settings = Findings(search_study() if search else awkward_study), dict(rcParams)

    def check(canvas, name, section, caption):
        figure = canvas.figure
        figure.draw_without_rendering()
        assert "Profile: demo. Data:" in " ".join(text.get_text() for text in figure.findobj(Text))
        drawn, size = figure.get_tightbbox(), figure.get_size_inches()
        assert (drawn.min >= 0).all(), name
        assert (drawn.max <= size).all(), name
        return name

    monkeypatch.setattr(Canvas, "finish", check)
    names = draw_all(findings)
    assert names == ["search-history", "search-importance", "search-slices"] if search else len(names) == 10
    assert dict(rcParams) == settings


def test_confusion_has_the_true_class_by_row():
    counts = confusion_frame(yes_or_no(a="0111 1111").arms[0], "qqp").to_numpy()
    assert counts.tolist() == [[0.5, 1.5], [0, 2]]
    assert normalised(counts).tolist() == [[0.25, 0.75], [0, 1]]
    assert np.isnan(normalised(np.array([[0, 0], [1, 1]]))[0]).all()


def test_agreement():
    found = agreement(yes_or_no(a="0000", b="0110", c="1101").arms, "qqp")
    assert found.only.tolist() == [1, 1, 1]
    assert found.overlap["a"].tolist() == pytest.approx([1, 1 / 3, 0])


def test_an_example_is_fixed_or_broken_on_most_seeds():
    ((_, _, (changed,)),) = changed_examples(yes_or_no(a="1011 1011 0011", b="0010 0010 0110"))
    (fixed,), (broken,) = changed.fixes, changed.breaks
    assert (fixed.id, fixed.texts, fixed.before, fixed.after) == ("d", ["D"], "duplicate", "different")
    assert (fixed.right_before, fixed.right_after) == (1, 3)
    assert (broken.texts, broken.label) == (["A"], "duplicate")


def test_curves_line_up_seeds_by_epoch():
    record = study({"a": 0.3}, seeds=2)
    curves, last = curves_frame(Findings(record), ["a"]), [t.result.epochs[-1].metrics for t in record.trials]
    assert curve(curves, TOTAL, "dev")["a", 5].tolist() == [m["dev/overall/score"] for m in last]
    assert gap(curves, TOTAL)["a", 5].tolist() == [
        m["train/overall/score"] - m["dev/overall/score"] for m in last
    ]


def test_steps_are_counted_through_all_epochs():
    steps = steps_frame(Findings(study({"a": 0.3}, seeds=2)), ["a"]).query("name == 'loss/sst'")
    assert steps.step.value_counts().to_dict() == dict.fromkeys(range(20, 501, 20), 2)


def test_a_trainers_own_curves_are_drawn():
    own, epoch = loss_trial("a", 0, 1.0), study().trials[0].result.epochs[0]
    epoch = epoch.model_copy(update={"metrics": {"dev/main/loss": 1.0, "train/main/norm": 2.0}, "curve": ()})
    findings = Findings(study_of([replace(own, result=own.result.model_copy(update={"epochs": (epoch,)}))]))
    assert other_curves(curves_frame(findings, ["a"]), findings.arms) == [("train", Measure("main", "norm"))]
    pictures = list(draw_all(findings))
    assert [picture.name for picture in pictures] == ["curves", "curves-other"]
    assert "there is no curve" in pictures[0].caption


def test_file_stems_are_safe_and_distinct():
    assert list(file_stems(["../a", "A", "中", "a-counts"]).values()) == ["a", "a_", "task", "a_counts"]
