"""Arms that run another ref of the user's repository, or patches on it."""

import hashlib
import shutil
import site
import venv
from pathlib import Path

import pytest

from harness import study
from harness.spec.document import parse
from harness.trainers.user import untracked
from tests.repositories import Repository, git, model

MAIN_AND_MINE = {"main": {"git": "main"}, "mine": {}}


@pytest.fixture
def repository(lab):
    return Repository(lab)


def reasons(lab):
    return {trial.arm: trial.reason for trial in lab.stored().trials if trial.reason}


def test_each_arm_runs_its_own_version_and_the_repository_is_untouched(lab, repository):
    repository.patch("bonus", bonus=0.25)
    repository.edit(score=0.6)
    arms = MAIN_AND_MINE | {
        "patched": {"git": "main", "apply": {"bonus": "bonus.diff"}},
        "mine, patched": {"apply.bonus": "bonus.diff"},
    }
    before = repository.git_state()
    output = lab.run(repository.study(arms=arms))
    assert lab.scores() == pytest.approx({"main": 0.5, "mine": 0.6, "patched": 0.75, "mine, patched": 0.85})
    assert repository.git_state() == before
    assert (lab.folder / "model.py").read_text() == model(score=0.6)
    commit = git("rev-parse", "main").strip()
    assert f"{commit[:10]} with uncommitted edits" in " ".join(output.split())
    assert "profile" not in output.lower()
    assert set(lab.table().commit) == {commit}
    assert "+BONUS = 0.25" in (lab.folder / "reports/study/index.html").read_text()


def test_only_a_commit_that_changes_what_trials_read_trains_again(lab, repository):
    path = repository.study(arms={"main": {"git": "main"}})
    lab.run(path)
    assert repository.take_runs() == [(0.5, 0)]
    lab.files(README_md="Better words.")
    repository.commit("Words")
    repository.edit(score=0.7)
    lab.run(path)
    assert repository.take_runs() == []
    lab.run(repository.study(arms=MAIN_AND_MINE))
    assert repository.take_runs() == [(0.7, 0)]
    repository.commit("Keep it")
    lab.run(repository.study(arms=MAIN_AND_MINE))
    assert repository.take_runs() == []
    assert lab.scores() == {"main": 0.7, "mine": 0.7}


def test_an_edit_of_untracked_data_reaches_every_version(lab, repository):
    path = repository.study(arms={"main": {"git": "main"}})
    lab.run(path)
    lab.files(data__offset_txt="0.25")
    lab.run(path)
    assert lab.scores() == {"main": 0.75}
    (link,) = lab.store.glob("checkouts/*/mirror/**/data/offset.txt")
    assert link.readlink() == lab.folder / "data/offset.txt"


def test_accepted_changes_keep_the_working_trees_own_result(lab, repository):
    repository.edit(score=0.6)
    path = repository.study(arms={"mine": {}, "main": {"git": "main"}})
    lab.run(path)
    repository.edit(score=0.6, salt=1)
    lab.run(path, "--accept-changes")
    assert len(repository.take_runs()) == 2
    assert lab.scores() == {"mine": 0.6, "main": 0.5}


def test_factors_cross_patches_and_leave_one_out_finds_the_idle_one(lab, repository):
    repository.patch("score", score=0.6)
    repository.patch("bonus", bonus=0.25)
    repository.patch("idle", salt=1)
    lab.run(repository.study(grid={"apply.score": [None, "score.diff"], "apply.bonus": [None, "bonus.diff"]}))
    assert list(lab.scores().values()) == pytest.approx([0.5, 0.75, 0.6, 0.85])
    patches = {name: f"{name}.diff" for name in ("score", "bonus", "idle")}
    lab.run(repository.study(git="main", apply=patches, leave_one_out=["apply.bonus", "apply.idle"]))
    assert lab.scores() == pytest.approx(
        {"all": 0.85, "without apply.bonus": 0.6, "without apply.idle": 0.85}
    )


def test_a_search_runs_on_its_base_arms_code_and_best_yaml_says_so(lab, repository):
    repository.edit(score=0.6)
    search = {"trials": 2, "base": "main", "space": {"x": [1, 2]}, "confirm": 0}
    command = "python train.py {seed} {x}"
    lab.run(repository.study(command=command, recipe={"x": 0}, arms={"main": {"git": "main"}}, search=search))
    assert set(lab.scores().values()) == {0.5}
    best = lab.folder / "reports/study/best.yaml"
    assert parse(best.read_text(), "best", lab.folder)["git"] == git("rev-parse", "main").strip()


def test_a_recipes_own_git_setting_stays_a_setting(lab):
    lab.files(train_py="import sys; print('val_acc', len(sys.argv[1]) / 10)")
    arms = {"a": {}, "b": {"git": "long"}}
    lab.run(lab.write(recipe={"git": "x"}, command="python train.py {git}", arms=arms))
    assert lab.scores() == {"a": 0.1, "b": 0.4}


def test_a_function_imports_its_own_version(lab, repository, monkeypatch):
    lab.files(
        fit_py="def fit(config, seed):\n    import lib\n    return {'acc': lib.SCORE}",
        src__lib_py="SCORE = 0.5",
    )
    repository.commit("A function", "fit.py", "src")
    lab.files(src__lib_py="SCORE = 0.6")
    monkeypatch.syspath_prepend(lab.folder / "src")
    lab.run(repository.study(command=None, trainer="fit:fit", arms=MAIN_AND_MINE))
    assert lab.scores() == {"main": 0.5, "mine": 0.6}


@pytest.fixture
def packaged(lab, repository):
    """A project in `src` whose working tree differs from main, and an interpreter with site-packages of its own."""
    lab.files(pyproject_toml="", scripts__run_py="import net; print('val_acc', net.SCORE)")
    source = lab.folder / "src/net/__init__.py"
    source.parent.mkdir(parents=True)
    source.write_text("SCORE = 0.5")
    repository.commit("A package", "pyproject.toml", "src", "scripts")
    source.write_text("SCORE = 0.6")
    venv.create(lab.folder / "env", symlinks=True)
    return Path(site.getsitepackages([str(lab.folder / "env")])[0])


FINDER = """
import importlib.util, sys
MAPPING = {"net": "FOLDER/src/net"}
class Finder:
    def find_spec(self, name, *_):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder())
"""
RUN_PACKAGED = "env/bin/python scripts/run.py {seed}"


@pytest.mark.parametrize("how", ["path", "finder"])
def test_an_editable_install_is_pointed_at_the_arms_version(lab, repository, packaged, how):
    (packaged / "__editable___net_finder.py").write_text(FINDER.replace("FOLDER", str(lab.folder)))
    line = lab.folder / "src" if how == "path" else "import __editable___net_finder"
    (packaged / "net.pth").write_text(f"{line}\n")
    path = repository.study(command=RUN_PACKAGED, arms=MAIN_AND_MINE)
    lab.run(path)
    assert lab.scores() == {"main": 0.5, "mine": 0.6}
    assert "0 trial(s) to train" in lab.run(path)
    repository.commit("Keep it")
    assert "0 trial(s) to train" in lab.run(path)
    assert lab.scores() == {"main": 0.6, "mine": 0.6}


def test_an_installed_copy_fails_the_arm_even_where_its_result_is_stored(lab, repository, packaged):
    shutil.copytree(lab.folder / "src/net", packaged / "net")
    lab.run(repository.study(command=RUN_PACKAGED))
    lab.run(repository.study(command=RUN_PACKAGED, arms=MAIN_AND_MINE), code=1)
    assert "imports an installed copy of net" in reasons(lab)["main"]


def test_an_absolute_path_into_the_working_tree_fails_the_arm(lab, repository):
    repository.edit(score=0.6)
    lab.run(repository.study(command=f"python {lab.folder}/train.py {{seed}}", arms=MAIN_AND_MINE), code=1)
    assert f"read {lab.folder}/model.py in the working tree" in reasons(lab)["main"]


def test_an_extension_that_was_built_from_other_sources_fails_the_arm(lab, repository):
    lab.files(kernel_cu="old", run_py="open('kernel.so').read(); print('val_acc 0.5')")
    repository.commit("A kernel", "kernel.cu", "run.py")
    lab.files(kernel_cu="new", kernel_so="built from new")
    lab.run(repository.study(command="python run.py {seed}", arms=MAIN_AND_MINE), code=1)
    assert "kernel.so, which was built in the working tree" in reasons(lab)["main"]


def test_a_trial_writes_to_no_file_of_the_working_tree(lab, repository):
    script = """
    open("out/model.bin", "w").write("theirs")
    print("theirs", file=open("out/notes.log", "a"), flush=True)
    print("val_acc", len(open("out/notes.log").read()) / 100)
    """
    lab.files(run_py=script, out__model_bin="mine", out__notes_log="mine\n")
    repository.commit("Write", "run.py")
    lab.run(repository.study(command="python run.py {seed}", git="main"))
    assert lab.scores() == {"default": 0.12}
    assert (lab.folder / "out/model.bin").read_text() == "mine"
    assert (lab.folder / "out/notes.log").read_text() == "mine\n"


def test_data_beside_the_repository_and_in_a_large_folder_is_there(lab, repository, monkeypatch):
    monkeypatch.setattr(untracked, "MOST_LINKS", 2)
    beside = lab.folder.with_name(f"{lab.folder.name}-data")
    beside.mkdir()
    (beside / "a").touch()
    script = f"import glob; print('val_acc', len(glob.glob('../{beside.name}/*') + glob.glob('big/*')) / 10)"
    lab.files(run_py=script, big__1_txt="", big__2_txt="", big__3_txt="")
    repository.commit("Count", "run.py")
    path = repository.study(command="python run.py {seed}", git="main")
    lab.run(path)
    assert lab.scores() == {"default": 0.4}
    assert "0 trial(s) to train" in lab.run(path)
    (beside / "b").touch()
    lab.run(path)
    assert lab.scores() == {"default": 0.5}


def test_a_step_that_writes_into_the_project_runs_for_each_version(lab, repository):
    lab.files(
        prepare_py="import model; open('made.txt', 'w').write(str(model.SCORE))",
        run_py="print('val_acc', open('made.txt').read())",
    )
    repository.commit("Steps", "prepare.py", "run.py")
    keys = {"command": "python run.py {seed}", "steps": {"prepare": "python prepare.py"}}
    lab.run(repository.study(**keys))
    repository.edit(score=0.6)
    lab.run(repository.study(**keys, arms=MAIN_AND_MINE))
    assert lab.scores() == {"main": 0.5, "mine": 0.6}
    assert (lab.folder / "made.txt").read_text() == "0.6"


def test_a_submodule_is_at_the_refs_commit(lab, repository, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    git("init", "-q", cwd=library)
    for score in (0.5, 0.6):
        (library / "score.txt").write_text(str(score))
        git("add", ".", cwd=library)
        git("commit", "-q", "-m", score, cwd=library)
    git("submodule", "add", "-q", library, "library")
    git("checkout", "-q", "HEAD~", cwd=lab.folder / "library")
    lab.files(run_py="print('val_acc', open('library/score.txt').read())")
    repository.commit("A submodule", "run.py")
    git("checkout", "-q", "-", cwd=lab.folder / "library")
    lab.run(repository.study(command="python run.py {seed}", arms=MAIN_AND_MINE))
    assert lab.scores() == {"main": 0.5, "mine": 0.6}


def test_a_file_of_git_lfs_has_the_refs_content_or_is_asked_for(lab, repository):
    oid = hashlib.sha256(b"0.5").hexdigest()
    lab.files(
        score_bin=f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 3\n",
        run_py="print('val_acc', open('score.bin').read())",
    )
    repository.commit("A large file", "score.bin", "run.py")
    lab.files(score_bin="0.6")
    path = repository.study(command="python run.py {seed}", arms=MAIN_AND_MINE)
    assert "score.bin is kept by Git LFS" in lab.run(path, code=2)
    content = lab.folder / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid
    content.parent.mkdir(parents=True)
    content.write_text("0.5")
    lab.run(path)
    assert lab.scores() == {"main": 0.5, "mine": 0.6}


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"git": "mian"}, "has no commit 'mian'. Did you mean 'main'?"),
        ({"git": "--output=stolen"}, "has no commit '--output=stolen'"),
        ({"git": 1234567}, "in quotes"),
        ({"git": "both"}, "both a branch and a tag"),
        ({"apply": "-stale.diff"}, "give each patch a name"),
        ({"apply.x": "missing.diff"}, "there is no file 'missing.diff'"),
        ({"apply.x": "-stale.diff"}, "the patch 'x'"),
        ({"apply.x": "README.md"}, "does not apply"),
    ],
)
def test_a_bad_ref_or_patch_is_refused_before_any_training(lab, repository, arm, message):
    repository.patch("-stale", score=0.9)
    repository.edit(score=0.6)
    repository.commit("Move on")
    git("tag", "both")
    git("branch", "both")
    assert message in lab.run(repository.study(arms={"mine": {}, "other": arm}), code=2)
    assert repository.take_runs() == []
    assert not list(lab.folder.rglob("stolen*"))


def test_a_folder_that_is_no_repository_and_a_shallow_clone_are_named(lab, repository, tmp_path_factory):
    repository.edit(score=0.6)
    repository.commit("Second")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    arms = {"old": {"git": "main~1"}}
    assert "git finds none" in lab.run(repository.study(workdir=str(elsewhere), arms=arms), code=2)
    git("clone", "-q", "--depth=1", f"file://{lab.folder}", elsewhere)
    assert "shallow clone" in lab.run(repository.study(workdir=str(elsewhere), arms=arms), code=2)


def test_the_built_in_trainer_takes_no_ref(lab):
    assert "git" in lab.call(study.main, lab.write(arms={"a": {"git": "main"}}), code=2)
