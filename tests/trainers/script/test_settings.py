"""A setting arrives, or the study says that it cannot tell."""

import json
from pathlib import Path

import pytest

from harness.trainers.script.command import Templates, arguments

END = """
open("got.jsonl", "a").write(json.dumps(norm) + "\\n")
print(f"val_acc={0.6 + 0.2 * bool(norm)}")
"""
PARSERS = {
    "argparse, with an opposite": """
        parser.add_argument("--norm", action=argparse.BooleanOptionalAction, default=True)
        norm = parser.parse_args().norm""",
    "argparse, with only an opposite": """
        parser.add_argument("--no-norm", action="store_true")
        norm = not parser.parse_args().no_norm""",
    "argparse, with type=bool": """
        parser.add_argument("--norm", type=bool, default=True)
        norm = parser.parse_args().norm""",
    "click": """
        import click
        @click.command()
        @click.option("--norm/--no-norm", default=True)
        def main(norm): return norm
        norm = main(standalone_mode=False)""",
    "tyro": """
        import dataclasses, tyro
        @dataclasses.dataclass
        class Args: norm: bool = True
        norm = tyro.cli(Args).norm""",
    "absl": """
        from absl import flags
        flags.DEFINE_bool("norm", True, "")
        flags.FLAGS(sys.argv)
        norm = flags.FLAGS.norm""",
    "Fire": """
        import fire
        def main(norm=True): return norm
        norm = fire.Fire(main)""",
}


def study(lab, parsing, end=END, **keys):
    start = "import argparse, json, random, sys\nparser = argparse.ArgumentParser()\n"
    Path("fit.py").write_text(start + parsing.replace("\n        ", "\n") + end)
    return lab.write(**{"command": "python fit.py {args}", "recipe": {"norm": True}} | keys)


def got():
    return [json.loads(line) for line in Path("got.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("style", ["flags", "equals"])
@pytest.mark.parametrize("parser", PARSERS)
def test_a_switch_whose_default_is_on_is_really_switched_off(lab, parser, style):
    lab.run(study(lab, PARSERS[parser], args=style, leave_one_out=["norm"]))
    assert got() == [True, False]


def test_a_list_reaches_absl_whole(lab):
    parsing = "from absl import flags\nflags.DEFINE_list('norm', [], '')\n"
    parsing += "flags.FLAGS(sys.argv)\nnorm = flags.FLAGS.norm"
    lab.run(study(lab, parsing, recipe={"norm": ["a", "b"]}))
    assert got() == [["a", "b"]]


DROPOUT = "parser.add_argument('--dropout', type=float, default=0.1)\nnorm = parser.parse_args().dropout"


def test_a_component_that_its_default_leaves_on_does_not_train(lab):
    output = lab.run(study(lab, DROPOUT, recipe={"dropout": 0.3}, leave_one_out=["dropout"]), code=1)
    assert got() == [0.3]
    assert "leaving 'dropout' out does not remove it" in output


def test_a_switch_with_no_spelling_for_off_does_not_train(lab):
    parsing = (
        "parser.add_argument('--norm', action='store_true', default=True)\nnorm = parser.parse_args().norm"
    )
    output = lab.run(study(lab, parsing, grid={"norm": [True, False]}), code=1)
    assert got() == [True]
    assert "Say how the script switches it off" in " ".join(output.split())


NOISY = """
seed = sys.argv[-1]
print(f"val_acc={0.8 + random.Random(seed).gauss(0, 0.01) + random.Random(str(sys.argv)).gauss(0, 1e-4):.6f}")
"""
SEEDED = {"command": "python fit.py {args} {seed}", "seeds": 3, "margin": 0.01, "end": NOISY}


def test_a_null_whose_default_is_the_baselines_value_gets_no_verdict(lab):
    parsing = f"parser.add_argument('seed')\n{DROPOUT}"
    arms = {"given": {}, "default": {"dropout": None}, "other": {"dropout": 0.2}}
    output = lab.run(study(lab, parsing, recipe={"dropout": 0.1}, arms=arms, **SEEDED))
    assert lab.table().verdict.tolist() == ["baseline", "no verdict", "equivalent"]
    assert "the script took dropout=0.1 on both sides" in output


@pytest.mark.parametrize(
    ("parsing", "keys", "words"),
    [
        ("", {"grid": {"norm": [True, False]}}, "the script's default applied"),
        ("parser.parse_known_args()", {"recipe": {"x": 1}, "grid": {"x": [1, 2]}}, "parser passed over x"),
    ],
)
def test_a_change_that_may_not_have_arrived_is_never_equivalent(lab, parsing, keys, words):
    assert words in lab.run(study(lab, parsing, **SEEDED | keys))
    assert lab.table().verdict.tolist() == ["baseline", "no verdict"]
    assert lab.table().within_margin.isna().all()
    assert "equivalent," not in Path("reports/study/table-effects.csv").read_text()


def test_templates_spell_every_kind_of_value():
    recipe = {"lr": 0.1, "bias": True, "tied": False, "decay": None, "sizes": [8, 16]}
    python = Templates(value="--{key}={value}", on="--{key}=True", off="--{key}=False")
    assert arguments(recipe, python, ()) == ["--lr=0.1", "--bias=True", "--tied=False", "--sizes=[8,16]"]
    assert arguments(recipe, Templates(off="--no-{key}"), ()) == [
        "--lr",
        "0.1",
        "--bias",
        "--no-tied",
        "--sizes",
        "8",
        "16",
    ]


def test_a_dry_run_prints_each_arms_command_line(lab):
    Path("fit.py").touch()
    Path("s.yaml").write_text(
        "command: python fit.py {args}\nargs: {on: '--{key}=True', off: '--{key}=False'}\n"
        "recipe: {bias: true}\nleave_one_out: [bias]\n"
    )
    output = lab.run("s.yaml", "--dry-run")
    assert "all: python fit.py --bias=True" in output
    assert "without bias: python fit.py --bias=False" in output


def test_two_factors_that_set_one_key_are_refused(lab):
    grid = {"lr": [0.1, 0.3], "model": {"small": {"lr": 0.01}, "large": {}}}
    assert "both set 'lr'" in lab.run(study(lab, "", recipe={"lr": 0.1}, grid=grid), code=2)


def test_check_runs_one_trial_that_counts_and_shows_what_it_got_and_gave(lab):
    path = study(
        lab, PARSERS["argparse, with an opposite"], recipe={"norm": False}, grid={"norm": [False, True]}
    )
    output = lab.run(path, "--check")
    assert "norm: the script took false, spelt as its parser asks: --no-norm" in output
    assert "val_acc (dev) = 0.6, from stdout, line 1: val_acc=0.6" in output
    assert "\n  fit.py\n" in output
    assert got() == [False]
    assert not Path("reports").exists()
    assert "1 trial(s) to train" in lab.run(path)
    assert got() == [False, True]


def test_a_child_with_its_own_environment_can_use_a_parser(lab):
    lab.files(
        train_py="""
        import subprocess, sys
        subprocess.run([sys.executable, "child.py", *sys.argv[1:]], env={"A": "1"}, check=True)
        """,
        child_py="""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        print("val_acc", parser.parse_args().lr)
        """,
    )
    lab.write(recipe={"lr": 0.25}, command="python train.py {args}", arms={"only": {}}, seeds=1)
    lab.run("study.yaml")
    assert lab.scores() == {"only": 0.25}
