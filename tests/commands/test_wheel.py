import shutil
import subprocess
import sys

from tests.repositories import git
from tests.support import ROOT, run


def test_the_wheel_runs_a_packaged_study_a_script_a_gate_and_old_runs_outside_the_checkout(tmp_path):
    source, installed, work = tmp_path / "source", tmp_path / "installed", tmp_path / "work"
    for name in ("harness", "analysis", "studies"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    shutil.unpack_archive(next(source.glob("dist/*.whl")), installed, "zip")
    # A user's own folders of these names must not shadow ours.
    for name in ("analysis", "studies"):
        (work / name).mkdir(parents=True)
    environment = {"PYTHONPATH": str(installed)}
    run(
        "harness.study",
        "ablations/encoding.yaml",
        "--profile",
        "smoke",
        "--seeds",
        1,
        cwd=work,
        env=environment,
    )
    report = {path.name for path in (work / "reports/encoding").rglob("*")}
    assert {"table.md", "table.tex", "table.csv", "results.csv", "index.html"} < report
    assert any("confusion" in name and name.endswith(".png") for name in report)
    (work / "own.yaml").write_text("command: python -c 'print(\"acc=0.{seed}\")'\nrecipe: {}\n")
    run("harness.study", "own.yaml", "--no-figures", cwd=work, env=environment)
    flags = ["--metric", "acc", "--out", "old"]
    assert "0.100" in run("analysis.runs", "reports/own/results.csv", *flags, cwd=work, env=environment)
    (work / "gated.yaml").write_text("command: python train.py {seed}\nrecipe: {}\n")
    (work / "train.py").write_text("import sys\nprint(f'val_acc=0.5{sys.argv[1]}')\n")
    for words in ("init -q", "add train.py", "commit -q -m Start"):
        git(*words.split(), cwd=work)
    (work / "train.py").write_text("raise SystemExit('The change is broken.')\n")
    gate = ["gate", "gated.yaml", "--against", "HEAD", "--require", "better", "--no-figures"]
    assert "The change is broken." in run("harness", *gate, cwd=work, env=environment, code=3)
    # With the wheel's copy of the study gone, the command fails: so it was not the checkout that ran.
    (installed / "studies/ablations/encoding.yaml").unlink()
    assert "no such study" in run(
        "harness.study", "ablations/encoding.yaml", cwd=work, env=environment, code=2
    )
