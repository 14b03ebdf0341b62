"""A small git repository with a script whose score follows from its code, and a log of the runs that really started."""

import os
import subprocess

TRAIN = """
import os, random, sys
import model
with open(os.environ["RUN_LOG"], "a") as log:
    print(model.SCORE, sys.argv[1], file=log)
offset = float(open("data/offset.txt").read())
noise = random.Random(f"{sys.argv[1]} {model.SALT}").gauss(0, 0.01)
print(f"val_acc={model.SCORE + model.BONUS + offset + model.NOISE * noise:.6f}")
"""


def model(score=0.5, bonus=0, salt=0, noise=0):
    """The lines lie far enough apart for patches of them not to overlap."""
    return ("\n" * 9).join([f"SCORE = {score}", f"BONUS = {bonus}", f"SALT = {salt}\nNOISE = {noise}\n"])


def git(*words, cwd=None):
    identity = ["-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "protocol.file.allow=always"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(
        ["git", *identity, *map(str, words)], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Repository:
    """The lab's folder as a repository. The store and the reports lie in it, untracked."""

    def __init__(self, lab, **settings):
        self.lab, self.folder = lab, lab.folder
        self.log = lab.folder.with_name(f"{lab.folder.name}.runs")
        self.log.touch()
        lab.monkeypatch.setenv("RUN_LOG", str(self.log))
        lab.files(train_py=TRAIN, model_py=model(**settings), README_md="A model.\n")
        git("init", "-q", "-b", "main")
        self.commit("Start", "train.py", "model.py", "README.md")
        lab.files(data__offset_txt="0")

    def commit(self, message, *new_files):
        git("add", "--update")
        if new_files:
            git("add", "--", *new_files)
        git("commit", "-q", "-m", message)

    def edit(self, **settings):
        self.lab.files(model_py=model(**settings))

    def patch(self, name, **settings):
        self.edit(**settings)
        (self.folder / f"{name}.diff").write_text(git("diff"))
        git("checkout", "-q", "model.py")

    def study(self, **keys):
        keys = {"command": "python train.py {seed}", "profile": "full"} | keys
        return self.lab.write(recipe=keys.pop("recipe", {}), **keys)

    def take_runs(self):
        """The score and the seed of each run that has started since the last call."""
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [(float(score), int(seed)) for score, seed in map(str.split, lines)]

    def git_state(self):
        """Every byte of `.git`."""
        return {path: path.read_bytes() for path in (self.folder / ".git").rglob("*") if path.is_file()}
