"""A result is reused exactly as long as the files that it used are unchanged."""

import os
import py_compile
from pathlib import Path

from harness.store.ledger import Ledger
from harness.trainers.user.inputs import Project, is_file_input
from tests.trainers.user.project_files import calls, put

WAYS = {
    "an import": ("from net import V", "net.py", "V = {}"),
    "import_module": ("V = importlib.import_module('models.' + 'cnn').V", "models/cnn.py", "V = {}"),
    "sys.path": ("sys.path.insert(0, '../src'); from far import V", "../src/far.py", "V = {}"),
    "a config file": ("V = int(open('conf/a.yaml').read())", "conf/a.yaml", "{}"),
    "a long path": (f"V = int(open('{'d' * 130}/{'e' * 130}/x').read())", f"{'d' * 130}/{'e' * 130}/x", "{}"),
    "a child script": (
        "import subprocess; V = int(subprocess.check_output([sys.executable, 'child.py']))",
        "child.py",
        "print({})",
    ),
    "a shell script": ("V = int(os.popen('sh child.sh').read())", "child.sh", "echo {}"),
    "compiled code": (
        "import pyarrow.csv; V = pyarrow.csv.read_csv('rows.csv')[0][0].as_py()",
        "rows.csv",
        "v\n{}\n",
    ),
}


def test_an_edit_to_any_file_that_was_used_trains_again_and_no_other_does(lab, project):
    study = project("\n".join(f"{line}; T += V" for line, _, _ in WAYS.values()).join(["T = 0\n", "\nV = T"]))
    for _, name, text in WAYS.values():
        put(name, text.format(1))
    lab.run(study)
    for name in ("notes.txt", "unused.py", "models/rnn.py", "conf/b.yaml"):
        put(name, "V = 9")
    put("net.py", "V = 1")
    assert "0 trial(s) to train" in lab.run(study)
    record = Project(lab.folder / "project", Ledger(lab.store)).record(
        lab.stored().manifest.arms[0].trials[0, None]
    )
    assert set(filter(is_file_input, record.files)) == {"fit.py", *(name for _, name, _ in WAYS.values())}
    for count, (_, name, text) in enumerate(WAYS.values(), 1):
        put(name, text.format(2))
        assert f"because{name}changed" in "".join(lab.run(study).split())
        assert (lab.scores(), calls()) == ({"default": len(WAYS) + count}, 1 + count)


def test_undoing_an_edit_brings_the_old_result_back(lab, project):
    study = project(WAYS["import_module"][0])
    for value in (1, 2, 1, 2):
        put("models/cnn.py", f"V = {value}")
        lab.run(study)
        assert lab.scores() == {"default": value}
    assert calls() == 2


def test_stale_bytecode_is_never_run(lab, project):
    put("net.py", "V = 1")
    py_compile.compile("project/net.py")
    then = Path("project/net.py").stat()
    put("net.py", "V = 2")
    os.utime("project/net.py", ns=(then.st_atime_ns, then.st_mtime_ns))
    lab.run(project("from net import V"))
    assert lab.scores() == {"default": 2}


def test_what_the_code_writes_itself_trains_nothing(lab, project):
    body = """
old = open('history.txt').read() if os.path.exists('history.txt') else ''
open('history.txt', 'w').write(old + str(os.getpid()))
os.system('echo $$ > pid.txt')
V = len(open('pid.txt').read()) > 0
"""
    study = project(body + "V = int(V)", seeds=2)
    for _ in range(2):
        lab.run(study, "--workers", 1)
    assert calls() == 2


def test_a_new_file_in_a_folder_that_was_read_whole_or_is_watched_trains_again(lab, project):
    study = project(
        "import glob; V = sum(int(open(name).read()) for name in glob.glob('data/*.txt'))", watch="lib/*.c"
    )
    for name in ("data/a.txt", "data/b.txt", "lib/a.c"):
        put(name, "1")
    for name, trained in (
        ("data/notes.md", 1),
        ("lib/b.h", 1),
        ("data/c.txt", 2),
        ("lib/b.c", 3),
        ("lib/a.c", 4),
    ):
        put(name, "5")
        lab.run(study)
        assert calls() == trained
    assert lab.scores() == {"default": 7}
    assert "no file in" in lab.run(study, "--set", "watch=lbi/*.c", code=2)


def test_accepted_changes_keep_the_results_and_are_on_record(lab, project):
    lab.run(study := project("V = 1"))
    project("V = 1  # a comment")
    assert "Left to train: 0" in lab.run(study, "--accept-changes", "--dry-run")
    assert "Left to train: 1" in lab.run(study, "--dry-run")
    for flags in (["--accept-changes"], []):
        lab.run(study, *flags)
        assert calls() == 1
        assert lab.stored().manifest.provenance["accepted changes"] == "fit.py"
    lab.run(project("V = 2"))
    assert lab.scores() == {"default": 2}
    assert "accepted changes" not in lab.stored().manifest.provenance


def test_an_edit_in_mid_study_files_each_result_under_its_own_code_and_mixes_none(lab, project):
    put("net.py", "V = 1")
    study, run_job = project("from net import V", seeds=3), lab.run_job

    def edits_after(job):
        lab.run_job, outcome = run_job, run_job(job)
        put("net.py", "V = 2")
        return outcome

    lab.run_job = edits_after
    assert "net.py changed between its trials" in lab.run(study)
    assert (lab.scores(), calls()) == ({"default": 2}, 4)
    put("net.py", "V = 1")
    lab.run(study)
    assert (lab.scores(), calls()) == ({"default": 1}, 6)


def test_a_search_starts_again_after_an_edit_and_not_after_an_accepted_one(lab, project):
    study = project(
        WAYS["import_module"][0],
        search={"trials": 2, "confirm": 0, "space": {"x": {"low": 0.0, "high": 1.0}}},
    )
    for text, flags, values, trained in (
        ("V = 1", [], [1, 1], 2),
        ("V = 2", [], [2, 2], 4),
        ("V = 2 ", ["--accept-changes"], [2, 2], 4),
        ("V = 1", [], [1, 1], 4),
    ):
        put("models/cnn.py", text)
        lab.run(study, *flags)
        assert (list(lab.scores().values()), calls()) == (values, trained)
    assert sorted(trials[0].value for trials in lab.optuna_trials().values()) == [1, 2]
