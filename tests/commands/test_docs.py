"""The manual's examples run as they are written."""

import importlib
import os
import re
import shlex
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from harness.__main__ import COMMANDS as PROGRAM
from tests.repositories import git
from tests.support import ROOT, pdflatex, wait_until

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
CONTENTS = re.findall(r"docs/[\w-]+\.md", README.read_text().partition("## Manual")[2])
TEXT = "\n".join(page.read_text() for page in PAGES)
FILES = dict(re.findall(r"```\w+\n[#%] (\w+\.(?:yaml|py|tex))\n(.*?)```", TEXT, re.DOTALL))
COMMANDS = [
    shlex.split(line.removesuffix("&"), comments=True)
    for page in (README, *map(ROOT.joinpath, CONTENTS))
    for line in re.findall(r"python -m ((?:harness|analysis|benchmarks)\.[^`\n]*)", page.read_text())
]
SHORT_COMMANDS = [
    [PROGRAM[name][0], *shlex.split(arguments)]
    for name, arguments in re.findall(r"(?:^|`|run: )harness ([a-z]+)([^`\n]*)", TEXT, re.MULTILINE)
]
"""The commands that are printed as `harness NAME`."""
NOT_RUN = re.compile(
    r"^benchmarks\.|^harness\.(bench|ui)\b|\b(ablations|claims|best\.yaml|FILE)( |$)|^harness\.study( --help)?$"
)
"""These take long, need a cluster, serve until they are stopped or stand for any study."""


def write_examples(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    rows = "".join(f"{row % 4 + 1},a headline with the number {row}\n" for row in range(80))
    (folder / "news.csv").write_text(f"label,text\n{rows}")
    (folder / "new.csv").write_text("text\na fresh headline\n")
    runs = "".join(f"{model},{seed},0.{model}{seed * model}\n" for model in (6, 8) for seed in range(3))
    (folder / "runs.csv").write_text(f"model,seed,accuracy\n{runs}")


def scaled_down(study):
    """Flags that make a study small. A user's code runs as printed, and the walkthrough's on fewer seeds."""
    if study == "digits.yaml":
        return ["--seeds", 2, "--max-seeds", 3]
    if re.search(r"^(trainer|command):", FILES.get(study, ""), re.MULTILINE):
        return []
    return ["--profile", "smoke", "--seeds", 1, "--set", "max_length=16"]


def main_of(module):
    found = importlib.import_module(module)
    return (found if hasattr(found, "main") else importlib.import_module(f"{module}.__main__")).main


# The walkthrough's study is slow, so it runs only with the commands below.
@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yaml") and name != "digits.yaml"])
def test_an_example_study_runs(name, lab):
    write_examples(lab.folder)
    lab.run(name, *scaled_down(name))
    assert {trial.state for trial in lab.stored(Path(name).stem).trials} == {"complete"}


def test_the_commands_run_in_the_order_in_which_they_are_read(lab, real_data, no_figures):
    write_examples(lab.folder)
    for model in (real_data.parent / "predictions").glob("model-*"):
        (lab.folder / model.name).symlink_to(model)
    for module, *printed in (words for words in COMMANDS if not NOT_RUN.search(" ".join(words))):
        arguments = [real_data if word == "DIR" else word for word in printed]
        if module == "harness.study":
            lab.run(*arguments, *scaled_down(printed[0]))
        else:
            lab.call(main_of(module), *arguments)
    for made in (
        "predictions.csv",
        "submission/sst-dev-output.csv",
        "my-model/config.json",
        "reports/comparison",
    ):
        assert Path(made).exists()
    assert "reports/digits/table.tex" in pdflatex(lab.folder, FILES["paper.tex"])


def test_the_gate_commands_pass_a_real_gain(lab, no_figures):
    write_examples(lab.folder)
    git("init", "-q", "-b", "main")
    git("add", "train.py")
    git("commit", "-q", "-m", "Start")
    git("update-ref", "refs/remotes/origin/main", "main")
    lab.files(train_py=FILES["train.py"].replace("uniform(0.4, 0.5)", "uniform(0.1, 0.15)"))
    gates = [words for module, *words in SHORT_COMMANDS if module == "harness.gate" and words]
    assert len(gates) == 5
    for words in gates:
        lab.call(main_of("harness.gate"), *(word.replace("$GITHUB_BASE_REF", "main") for word in words))
    assert Path("reports/ablate-gate/summary.md").exists()
    assert "ablate-gate" in lab.call(main_of("harness.status"))
    lab.call(main_of("analysis.report"), "ablate-gate")
    assert Path("reports/ablate-gate/index.html").exists()


def test_the_slurm_example_runs(lab, slurm_for_tests):
    write_examples(lab.folder)
    words = next(words for _, *words in SHORT_COMMANDS if "--slurm" in words)
    lab.run(*words, "--seeds", 1)
    assert lab.table("ablate").n.tolist() == [1] * 4


@pytest.mark.parametrize("module", sorted({module for module, *_ in COMMANDS + SHORT_COMMANDS}))
def test_every_flag_that_is_printed_is_in_the_help(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit):
        main_of(module)()
    printed = [word for name, *words in COMMANDS + SHORT_COMMANDS for word in words if name == module]
    # The word after --slurm holds sbatch's options.
    flags = {
        word for before, word in pairwise(["", *printed]) if word.startswith("--") and before != "--slurm"
    }
    assert flags | {"--help"} <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_the_readme_lists_every_page():
    assert sorted(map(ROOT.joinpath, CONTENTS)) == PAGES[1:]


def test_the_make_targets_exist():
    targets = set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:^|`|=DIR )make (\w+)", TEXT, re.MULTILINE)) == targets


def test_the_readmes_table_is_the_recorded_one():
    rows = re.findall(r"^\| (?:cross|combo|bi) .*", README.read_text(), re.MULTILINE)
    recorded = (ROOT / "benchmarks/results/recorded/encoding.md").read_text()
    assert len(rows) == 3
    assert all(row in recorded for row in rows)


def test_the_readmes_bert_base_score_is_the_results_pages():
    (score,) = re.findall(r"It scores ([\d.]+ \[.+?\])", README.read_text())
    assert f"| {score} |\n" in (ROOT / "docs/results.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    tops = [ROOT, ROOT / "harness", ROOT / "harness/trainers"]
    assert named
    assert [name for name in named if not any((top / name).exists() for top in tops)] == []


def test_the_python_example_runs(lab, no_figures):
    (code,) = re.findall(r"```python\n(import .*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["study"].table.arm.tolist() == ["cross", "combo", "bi"]


def test_the_slurm_script_lets_the_driver_save_and_then_requeues(tmp_path):
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", TEXT, re.DOTALL)
    stand_ins = {
        "python": f"#!{sys.executable}\nimport signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), open('log', 'a').write('saved '), exit(130)))\n"
        "open('log', 'w').close()\ntime.sleep(60)\n",
        "scontrol": '#!/bin/sh\necho "$@" >> log\n',
    }
    for name, text in stand_ins.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment) as job:
        wait_until((tmp_path / "log").exists)
        job.send_signal(signal.SIGUSR1)
    assert (tmp_path / "log").read_text() == "saved requeue 7\n"
