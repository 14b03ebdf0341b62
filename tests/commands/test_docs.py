"""The manual's examples run as they are written."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, wait_until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
FILES = dict(re.findall(r"```\w+\n# (\w+\.(?:yaml|py))\n(.*?)```", TEXT, re.DOTALL))


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yaml")])
def test_an_example_study_runs(name, lab):
    for file, text in FILES.items():
        (lab.folder / file).write_text(text)
    rows = "".join(f"{row % 4 + 1},a headline with the number {row}\n" for row in range(80))
    (lab.folder / "news.csv").write_text(f"label,text\n{rows}")
    lab.run(
        name,
        "--profile",
        "smoke",
        "--seeds",
        1,
        *([] if re.search(r"^(trainer|command):", FILES[name], re.MULTILINE) else ["--set", "max_length=16"]),
    )
    assert {trial.state for trial in lab.stored(Path(name).stem).trials} == {"complete"}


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
    assert (
        named
        and [
            name
            for name in named
            if not any((ROOT / top / name).exists() for top in ("", "harness", "harness/trainers"))
        ]
        == []
    )


def test_the_python_example_runs(lab):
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
