"""What goes into a paper needs no explaining and no cutting."""

import re
import shlex

import pytest
from matplotlib.text import Text

from analysis import compare
from analysis.contents import build_contents
from analysis.figures.canvas import Canvas
from analysis.figures.gallery import draw_all
from analysis.findings import Findings
from tests.analysis.factory import loss_trial, stopped, study, study_of

WOBBLE = (0.0, 0.002, -0.001)


def losses(arms=None, fields=None, **by_arm):
    """A study with the given losses. A single number stands for three seeds near that number."""
    trials = []
    for place, (arm, values) in enumerate(by_arm.items()):
        if isinstance(values, float):
            values = [values + WOBBLE[(seed + place) % 3] for seed in range(3)]
        trials += [loss_trial(arm, seed, value) for seed, value in enumerate(values)]
    return study_of(trials, arms, **{"profile": "full", "title": "example"} | (fields or {}))


def files(record):
    return {name: text.decode() for name, text in build_contents(record, False, 0).files.items()}


def macros(record):
    return dict(re.findall(r"\\defineresult\{example/(.*?)\}\{(.*)\}", files(record)["numbers.tex"]))


def test_a_component_has_one_sign_in_both_tables_and_a_macro_for_each_direction():
    arms = {"full": {"factors": {"dropout": True}}, "without dropout": {"factors": {"dropout": False}}}
    record = losses(arms, full=0.5, **{"without dropout": 0.6})
    written = files(record)
    assert "+0.100" in written["table.tex"]
    assert re.search(r"without dropout & \+0\.100.*worse", written["table-effects.tex"])
    assert "dropout,true,false,-0.1," in written["table-effects.csv"]
    assert macros(record)["effects/dropout/difference"] == "$-$0.100"
    assert macros(record)["effects/without-dropout/difference"] == "+0.100"


def test_the_best_mean_is_bold_only_if_it_differs():
    assert "textbf" not in files(losses(base=0.501, other=0.5))["table.tex"]
    assert r"\textbf{0.400}" in files(losses(base=0.5, other=0.4))["table.tex"]


def test_latex_has_the_facts_and_markdown_the_advice_too():
    notes = {"notes": ("The step 'a' is noisy. To count it, give it {seed}.",), "seeds": (0, 1, 2)}
    written = files(
        losses(None, notes | {"table": {"notes": "To be fair, it is small."}}, base=0.5, other=0.504)
    )
    for advice in ("seeds could decide", "To count it", "--max-seeds", "Profile", "example"):
        assert advice in written["table.md"]
        assert advice not in written["table.tex"].replace("tab:example", "")
    assert "The step 'a' is noisy." in written["table.tex"]
    assert "To be fair, it is small." in written["table.tex"]


def test_a_title_of_the_users_and_a_scaled_down_profile_stay_in_the_caption():
    latex = files(losses(None, {"title": "Our ablation", "profile": "quick"}, base=0.5))["table.tex"]
    assert r"\caption{Our ablation. Dev results" in latex
    assert "Profile: quick." in latex


def test_figures_have_no_title_or_profile_and_use_the_labels(monkeypatch):
    labels = {"sst": "Sentiment", "sts": "Similarity", "good": "Ours"}
    findings = Findings(study(fields={"profile": "full", "table": {"labels": labels}}))
    texts = {}

    def collect(canvas, name, section, caption):
        texts[name] = " ".join(text.get_text() for text in canvas.figure.findobj(Text))
        assert name == "differences" or canvas.title not in texts[name]

    monkeypatch.setattr(Canvas, "finish", collect)
    draw_all(findings)
    assert not re.findall("Profile|SST|STS|good", " ".join(texts.values()))
    assert "Sentiment accuracy" in texts["curves"]
    assert "Difference from base" in texts["differences"]


@pytest.mark.parametrize("rival", ["BERT*", "BERT'", "BERTλ", "BERT-", "(BERT)"])
def test_a_macro_follows_its_arm_whatever_the_order(rival):
    fields = {"table": {"order": "score"}}
    ahead = macros(losses(None, fields, **{rival: 0.7, "BERT": 0.6}))
    behind = macros(losses(None, fields, **{rival: 0.7, "BERT": 0.8}))
    assert (ahead["BERT/main_loss"], behind["BERT/main_loss"]) == ("0.600", "0.800")
    (name,) = [name for name, text in ahead.items() if text == "0.700"]
    assert behind[name] == "0.700"


def test_a_name_with_symbols_keeps_its_short_macro_while_that_is_clear():
    found = macros(losses(**{"BERT*": 0.7, "GPT": 0.6}))
    assert found["BERT-star/main_loss"] == found["BERT/main_loss"] == "0.700"


@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize("huge", [1e90, 1e200, 1.7e308])
def test_a_run_that_blows_up_gets_a_short_number_and_no_verdict(huge, aggregate):
    record = losses(None, {"aggregate": aggregate}, base=0.5, other=[0.5, huge, 0.6])
    table = build_contents(record, True, float("inf")).files["table.md"].decode()
    assert "a run has blown up" in table
    assert not re.search(r"\d{20}", table)


def test_an_open_row_whose_added_seeds_were_cut_short_is_provisional():
    fields = {"seeds": (0, 1, 2), "max_seeds": 20}
    record = losses(None, fields, base=0.5, near=0.504, far=0.9)
    waiting = [stopped(arm, 3, "unfinished") for arm in ("base", "near")]
    comparisons = Findings(study_of([*record.trials, *waiting], **fields)).comparisons["dev"]
    assert comparisons["near"].provisional
    assert not comparisons["far"].provisional


def test_compare_refuses_studies_that_disagree_on_the_direction(lab):
    lab.files(toy_py="def train(config, seed):\n    return {'drift': config['x'] + seed / 100}\n")
    keys = {"trainer": "toy:train", "arms": {"only": {}}}
    lab.run(lab.write("one", {"x": 1}, direction="minimize", **keys), lab.write("two", {"x": 2}, **keys))
    output = lab.call(compare.main, "one:only", "two:only", code=2)
    assert "two:only maximises drift, and one:only minimises it" in output


def test_the_reports_command_writes_to_the_same_folder(lab):
    lab.files(toy_py="def train(config, seed):\n    return 1.0\n")
    lab.run(lab.write("study", {"x": 1}, trainer="toy:train"), "--out", "my paper")
    assert shlex.split(lab.stored().manifest.command)[-2:] == ["--out", "my paper"]
