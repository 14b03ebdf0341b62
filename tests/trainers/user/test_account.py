"""All that a trial saw decides whether its result is reused: listings, missed files, links and variables."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.trainers.user.project_files import calls, put


def relink(target):
    Path("project/current").unlink(missing_ok=True)
    Path("project/current").symlink_to(target)


def two_versions():
    put("v1/x", "1")
    put("v2/x", "2")
    relink("v1")


SIGHTS = {
    "listdir": ("V = len(os.listdir('d'))", lambda: put("d/a", ""), lambda: put("d/b", "")),
    "walk": (
        "V = sum(len(files) for _, _, files in os.walk('d'))",
        lambda: put("d/e/a", ""),
        lambda: put("d/f/a", ""),
    ),
    "rglob": (
        "import pathlib; V = len(list(pathlib.Path('d').rglob('*.x')))",
        lambda: put("d/a.x", ""),
        lambda: put("d/e/b.x", ""),
    ),
    "iterdir": (
        "import pathlib; V = len(list(pathlib.Path('../far').iterdir()))",
        lambda: put("../far/a", ""),
        lambda: put("../far/b", ""),
    ),
    "missed": ("V = 1 + os.path.exists('extra')", lambda: None, lambda: put("extra", "")),
    "gone": (
        "import pathlib; V = 2 - pathlib.Path('flag').is_file()",
        lambda: put("flag", ""),
        lambda: Path("project/flag").unlink(),
    ),
    "link": ("V = int(open(os.path.realpath('current/x')).read())", two_versions, lambda: relink("v2")),
    "update": ("V = int(open('x', 'r+').read())", lambda: put("x", "1"), lambda: put("x", "2")),
    "optional import": (
        "try:\n    from local import V\nexcept ImportError:\n    V = 1",
        lambda: None,
        lambda: put("local.py", "V = 2"),
    ),
    "child with its own path": (
        "import subprocess\n"
        "V = int(subprocess.check_output([sys.executable, '-m', 'm'], env={**os.environ, 'PYTHONPATH': 's'}))",
        lambda: put("s/m.py", "print(1)"),
        lambda: put("s/m.py", "print(2)"),
    ),
}
"""By name: code that sets V, what makes V 1, and what then makes V 2."""


@pytest.mark.parametrize("name", SIGHTS)
def test_what_was_seen_trains_again_and_nothing_else_does(lab, project, name, monkeypatch):
    code, before, after = SIGHTS[name]
    study = project(code)
    before()
    lab.run(study)
    put("unrelated/notes.md", "")
    monkeypatch.setenv("UNRELATED", "1")
    lab.run(study)
    assert (lab.scores(), calls()) == ({"default": 1}, 1)
    after()
    assert "Training again, because" in lab.run(study)
    assert (lab.scores(), calls()) == ({"default": 2}, 2)


@pytest.mark.parametrize("read", ["os.environ.get('LEVEL', 1)", "os.getenv('LEVEL') or 1"])
def test_a_variable_that_the_code_read_counts_unless_it_is_volatile_or_ignored(
    lab, project, monkeypatch, read
):
    others = ("SLURM_JOB_ID", "MY_RUN_ID", "HF_TOKEN", "MY_TAG")
    study = project(f"V = int({read}); [os.getenv(name) for name in {others}]", ignore_env="MY_T*")
    lab.run(study)
    for name in others:
        monkeypatch.setenv(name, "other")
    lab.run(study)
    assert calls() == 1
    monkeypatch.setenv("LEVEL", "2")
    assert "the variable LEVEL changed" in lab.run(study)
    assert lab.scores() == {"default": 2}


def test_outputs_in_a_listed_folder_train_nothing(lab, project):
    put("runs/README", "")
    body = """
run = f"runs/{len(os.listdir('runs'))}-{os.getpid()}"
if not os.path.exists(run):
    os.makedirs(run)
os.system(f'echo > {run}/log')
V = len(os.listdir('.')) > 0
V = int(V)
"""
    study = project(body, seeds=3)
    for _ in range(2):
        assert "changed" not in lab.run(study)
        put("runs/by hand/log", "")
    shutil.rmtree("project/runs/by hand")
    Path("project/runs/README").unlink()
    lab.run(study)
    assert calls() == 3


def test_a_data_folder_still_counts_if_the_trial_keeps_a_cache_there(lab, project):
    put("data/a.txt", "1")
    body = """
V = sum(int(open(f'data/{name}').read()) for name in os.listdir('data') if name != 'cache')
os.makedirs('data/cache', exist_ok=True)
"""
    lab.run(study := project(body))
    assert "0 trial(s) to train" in lab.run(study)
    put("data/b.txt", "1")
    lab.run(study)
    assert lab.scores() == {"default": 2}


def test_a_temporary_folder_that_compiled_code_fills_trains_nothing(lab, project):
    body = """
import sqlite3, tempfile, time
with tempfile.TemporaryDirectory() as folder:
    sqlite3.connect(f'{folder}/model.db').execute('CREATE TABLE t (x)')
    V = len(os.listdir(folder)) * os.path.exists(f'{folder}/model.db')
    time.sleep(0.5)
"""
    study = project(body)
    for _ in range(2):
        assert "changed" not in lab.run(study)
    assert calls() == 1


CACHED = """
if not os.path.exists('cache') or REBUILDS and os.path.getmtime('cache') < os.path.getmtime('data'):
    open('cache', 'w').write(open('data').read())
V = int(open('cache').read())
"""


@pytest.mark.parametrize("flags", [[], ["--retrain"]])
def test_the_readers_of_a_cache_depend_on_what_its_writer_read(lab, project, flags):
    put("data", "1")
    study = project(f"REBUILDS = True{CACHED}", seeds=3)
    assert "cache, which another trial wrote" in lab.run(study, "--workers", 1)
    lab.run(study, "--workers", 1, *flags)
    put("data", "2")
    lab.run(study, "--workers", 1)
    assert lab.scores() == {"default": 2}
    assert "0 trial(s) to train" in lab.run(study)


def test_a_cache_that_is_not_rebuilt_is_named_in_the_table(lab, project):
    put("data", "1")
    lab.run(study := project(f"REBUILDS = False{CACHED}", seeds=2), "--workers", 1)
    put("data", "2")
    lab.run(study, "--workers", 1)
    assert "which a trial wrote before data changed" in Path("reports/study/table.md").read_text()
    Path("project/cache").unlink()
    lab.run(study, "--workers", 1)
    assert lab.scores() == {"default": 2}
    assert "before data changed" not in Path("reports/study/table.md").read_text()


def test_accepting_keeps_the_results_that_were_shown_last(lab, project):
    for value in (1, 2, 1):
        lab.run(study := project(f"V = {value}"))
    project("V = 1  # a comment")
    lab.run(study, "--accept-changes")
    assert (lab.scores(), calls()) == ({"default": 1}, 2)


def test_many_files_are_stored_once_and_looked_at_twice(lab, project, monkeypatch):
    for number in range(250):
        put(f"data/{number}.txt", "1")
    study = project("import glob; V = sum(int(open(name).read()) for name in glob.glob('data/*'))", seeds=4)
    lab.run(study)
    looks, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(
            "harness.trainers.user.tracer.sitecustomize.unobserved_stat",
            lambda path: looks.append(path) or stat(path),
        )
        lab.run(study)
    assert sum(path.endswith("/7.txt") for path in looks) == 2
    assert sum("7.txt" in path.read_text() for path in lab.store.glob("cache/inputs/*")) == 1
    put("data/7.txt", "2")
    assert "data/7.txt changed" in lab.run(study, "--dry-run")
    lab.run(study, "--accept-changes")
    assert lab.stored().manifest.provenance["accepted changes"] == "data/7.txt"
    lab.run(study)
    assert calls() == 4
    shutil.rmtree(lab.store / "cache/inputs")
    lab.run(study)
    assert lab.scores() == {"default": 251}


def test_an_upgraded_package_trains_nothing_and_a_mix_is_named(lab, monkeypatch):
    site = lab.folder / "lib/site-packages"
    site.mkdir(parents=True)
    (site / "gadget.py").touch()
    lab.files(fit_py=f"import sys; sys.path.append({json.dumps(str(site))}); import gadget; print('loss=1')")
    study = lab.write(command="python fit.py {seed}", recipe={})
    (site / "gadget-1.0.dist-info").mkdir()
    lab.run(study)
    (site / "gadget-1.0.dist-info").rename(site / "gadget-2.0.dist-info")
    assert "1 trial(s) to train" in lab.run(study, "--seeds", 2)
    assert "gadget 1.0 (default) and 2.0 (default)" in Path("reports/study/table.md").read_text()
    assert "gadget 1.0 and 2.0" in Path("reports/study/index.html").read_text()


def test_the_tracer_changes_nothing_that_a_script_can_do(lab):
    lab.files(
        fit_py="""
        import os, pickle, shutil, torch
        shutil.copytree("source", "copy"); shutil.rmtree("copy")
        assert pickle.loads(pickle.dumps(os.stat)) is os.stat
        scale = lambda x: x * int(os.environ.get("FACTOR", "2"))
        print(f"accuracy={torch.compile(scale, backend='eager', fullgraph=True)(torch.tensor(0.25)).item()}")
        """,
        source__a_txt="",
    )
    lab.run(lab.write(command="python fit.py", recipe={}))
    assert lab.scores() == {"default": 0.5}
