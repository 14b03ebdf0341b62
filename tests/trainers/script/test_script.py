import json
from pathlib import Path

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import analysis
from harness.trainers.script.command import arguments
from harness.trainers.user import process

AWKWARD = [
    "two words",
    'it\'s "so"',
    "a;b",
    "$(touch hacked)",
    "{seed}",
    "{args}",
    "one\ntwo",
    "`x` \\",
    "é 中",
    "08",
    "",
    "*",
]
RECIPE = {
    "lr": 0.1,
    "augment": True,
    "mixup": False,
    "decay": None,
    "layers": [8, 16],
    "a": {"b": "x"},
    "shift": -1e-5,
}


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("flags", "--lr 0.1 --augment --layers 8 16 --a.b x --shift=-1e-05"),
        ("equals", "--lr=0.1 --augment=true --mixup=false --layers=[8,16] --a.b=x --shift=-1e-05"),
        ("hydra", "lr=0.1 augment=true mixup=false decay=null layers=[8,16] a.b=x shift=-1e-05"),
    ],
)
def test_how_the_recipe_is_spelt(style, expected):
    assert arguments(RECIPE, style, ()) == expected.split()
    assert not any("lr" in word or "a.b" in word for word in arguments(RECIPE, style, {"lr", "a"}))


@pytest.mark.parametrize("value", [*AWKWARD, "true", "1e5", "nan", "a\\'b", ["a,b", 1, None]])
def test_hydra_reads_back_the_value(value):
    assert OverridesParser.create().parse_override(*arguments({"key": value}, "hydra", ())).value() == value


def test_values_arrive_as_one_literal_argument(lab):
    lab.files(
        fit_py="""
        import json, os, sys, yaml
        json.dump([sys.argv[2:], os.environ["FIRST"], yaml.safe_load(open(sys.argv[1]))], open("got.txt", "w"))
        print("acc=1")
        """
    )
    recipe = {f"k{index}": value for index, value in enumerate(AWKWARD)}
    line = "python fit.py {config} x={k4} '{{k4}} ${HOME}' {args}"
    lab.run(lab.write(command=line, recipe=recipe, env={"FIRST": "{k3}/{seed}"}))
    rest = [word for key, value in recipe.items() if key != "k4" for word in (f"--{key}", value)]
    expected = [["x={seed}", "{k4} ${HOME}", *rest], "$(touch hacked)/0", recipe]
    assert json.loads(Path("got.txt").read_text()) == expected
    assert not Path("hacked").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "python fit.py {lrr}"}, "varies 'lr', which the script never gets"),
        ({"command": "python fit.py {lr} {sede}"}, "Did you mean 'seed'?"),
        ({"command": "python fit.py --x={args}"}, "a word of its own"),
        ({"command": "python 'fit.py {args}"}, "Close the quote"),
        ({"command": "python fit.py {args} > log"}, "no shell runs it"),
        ({"command": "A=1 python fit.py {args}"}, "Set A under 'env'"),
        ({"command": "python fit.py {args}", "timeout": "soon"}, "a time such as"),
        ({"command": "python fit.py {args}", "trainer": "fit:train"}, "'command' goes with"),
        ({"command": "python fit.py {args} {seed}", "grid": {"seed": [1, 2]}}, "hides the recipe's 'seed'"),
    ],
)
def test_mistakes_are_found_before_training(lab, keys, message):
    assert message in lab.run(lab.write(**{"recipe": {}, "grid": {"lr": [1, 2]}} | keys), code=2)


def script(lab, body, **keys):
    """Write a script whose body can use `x`, `seed` and the folder `out`, and return the path of its study."""
    lab.files(
        fit_py=f"import json, os, sys\nx, seed, out = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]\n{body}\n"
    )
    return lab.write(**{"command": "python fit.py {x} {seed} {dir}", "recipe": {"x": 1}} | keys)


def test_a_file_gives_the_result_and_printed_lines_the_curve(lab):
    body = "print('epoch 1 acc=0.1\\nepoch 2 acc=0.33')\n"
    body += (
        "json.dump({'vocab': 5}, open(out + '/config.json', 'w')); "
        "json.dump({'acc': 1 / 3}, open(out + '/out.json', 'w'))"
    )
    assert "The score is acc, from {dir}/out.json, and higher is better" in lab.run(script(lab, body))
    (trial,) = lab.stored().trials
    assert lab.scores() == {"default": 1 / 3}
    assert [epoch.metrics["dev/overall/score"] for epoch in trial.result.epochs] == [0.1, 0.33]
    (run,) = lab.runs()
    assert run.data.metrics["dev/overall/score"] == 0.33
    assert "acc=0.1" in next(lab.store.glob("artifacts/**/output.log")).read_text()


def test_the_objective_and_the_result_change_without_training(lab):
    body = (
        "open('calls', 'a').write('.')\n"
        "for e, a in enumerate([0.5, 0.9, 0.7]): print(f'epoch={e} lr=0.1 loss={3 - e} acc={a}')\n"
        "print('test acc: 0.6')"
    )
    study = script(lab, body)
    for flags, score, loss in (
        ([], 1, 1),
        (["objective=acc"], 0.7, 1),
        (["objective=acc", "result=best"], 0.9, 2),
        (["objective=test_acc"], 0.6, 1),
    ):
        lab.run(study, *(part for flag in flags for part in ("--set", flag)))
        assert lab.scores() == {"default": score}
        assert lab.results().query("metric == 'loss'").value.item() == loss
        assert abs(lab.runs()[0].data.metrics["final/dev/overall/score"]) == score
    assert "Did you mean 'loss'" in lab.run(study, "--set", "objective=los", code=1)
    assert Path("calls").read_text() == "."
    assert len(lab.runs()) == 1


def test_predictions_give_the_built_in_metrics(lab):
    rows = "id,label,prediction\na,cat,cat\nb,dog,cat\nc,dog,dog\nd,dog,dog\n"
    body = f"open(out + '/predictions.csv', 'w').write({rows!r})"
    lab.run(script(lab, body))
    assert lab.scores() == {"default": 0.75}
    assert analysis.load_study("study").predictions("default", 0).prediction.tolist() == [0, 0, 1, 1]


def test_an_old_file_or_an_old_line_is_never_a_new_result(lab):
    lab.files(log_jsonl='{"acc": 0.99}\n')
    body = "if x: open('log.jsonl', 'a').write(json.dumps({'acc': x}) + '\\n' + json.dumps({'acc': x / 2}) + '\\n')"
    lab.run(script(lab, body, metrics="log.jsonl", result="best", grid={"x": [0.5, 0, 0.25]}), code=1)
    assert lab.scores() == {"x=0.5": 0.5, "x=0.25": 0.25}
    assert "from an earlier run" in lab.stored().trials[1].reason


def test_each_bad_end_is_clear_and_the_others_go_on(lab, monkeypatch):
    monkeypatch.setattr(process, "MAX_LOG_BYTES", 3_000_000)
    body = """
if x == 2: sys.exit("cannot go on")
if x == 3: print("acc=nan"); sys.exit()
if x == 4: os.write(1, b"\\xff\\xfe" * 1000 + b"\\n")
if x == 5:
    for _ in range(40): os.write(1, b"x" * 10**6)
print("\\nacc=0.5")
"""
    arms = {f"x={x}": {"x": x} for x in range(1, 6)} | {"missing": {"program": "no-such-program"}}
    lab.run(
        script(
            lab,
            body,
            command="{program} fit.py {x} {seed} {dir}",
            recipe={"x": 1, "program": "python"},
            arms=arms,
        ),
        code=1,
    )
    assert {trial.arm: trial.reason for trial in lab.stored().trials if trial.reason} == {
        "x=2": "it exited with code 1: cannot go on",
        "x=3": "it diverged: its 'acc' is not finite",
        "missing": "the program 'no-such-program' could not be started (No such file or directory). Check 'command'",
    }
    assert lab.scores() == {"x=1": 0.5, "x=4": 0.5, "x=5": 0.5}
    assert max(path.stat().st_size for path in lab.store.glob("cache/results/*/output.log")) < 3_100_000


@pytest.mark.parametrize(
    ("body", "most", "words"),
    [
        ("print('all done')", 1, ["no metric was found", "all done", "set 'metrics'"]),
        ("import absent", 3, ["No module named"]),
    ],
)
def test_a_study_that_is_bound_to_fail_stops_early_and_says_it_once(lab, body, most, words):
    study = script(lab, f"open('calls', 'a').write('.')\n{body}", seeds=10, grid={"x": [1, 2, 3, 4, 5, 6]})
    output = lab.run(study, "--workers", 1, code=1)
    assert all(text in " ".join(output.split()) for text in words)
    assert "stopped, because" in output
    assert len(Path("calls").read_text()) == most
    assert output.count("The end of its output") == 1


def test_a_grid_whose_first_arms_fail_goes_on(lab):
    lab.run(
        script(lab, "assert x > 4\nprint('acc=1')", grid={"x": [1, 2, 3, 4, 5, 6]}), "--workers", 1, code=1
    )
    assert set(lab.scores()) == {"x=5", "x=6"}


@pytest.mark.parametrize(
    ("seed", "words"), [("0", "never reaches the script"), ("{seed}", "does not use the seed")]
)
def test_runs_that_repeat_exactly_get_no_verdict(lab, seed, words):
    output = lab.run(
        script(
            lab,
            "print(f'acc={x}')",
            command=f"python fit.py {{x}} {seed} {{dir}}",
            seeds=3,
            grid={"x": [1, 2]},
        )
    )
    row = analysis.load_study("study").table.iloc[1]
    assert row.verdict == "no verdict"
    assert row.difference == 1
    assert pd.isna(row.difference_low)
    assert words in output


def test_a_program_that_is_not_python_is_watched_by_name(lab):
    lab.files(run_sh='echo "acc: $(cat "$1")"\n', data_txt="1")
    study = lab.write(command="sh run.sh {data}", recipe={"data": "data.txt"})
    assert "List any others under 'watch'" in lab.run(study)
    lab.files(data_txt="2")
    assert "because data.txt changed" in lab.run(study)
    assert lab.scores() == {"default": 2}


def test_a_search_draws_steps_and_ranges_within_choices_and_its_best_can_be_run(lab):
    lab.files(
        fit_py=(
            "import sys, yaml\n"
            "c = yaml.safe_load(open(sys.argv[1]))\n"
            "print({'acc': c['opt'].get('momentum', 0) + c['drop']})"
        )
    )
    space = {
        "opt": [{"name": "adam"}, {"name": "sgd", "momentum": {"low": 0.5, "high": 0.99}}],
        "drop": {"low": 0, "high": 0.45, "step": 0.1},
    }
    recipe = {"opt": {"name": "adam"}, "drop": 0}
    lab.run(
        lab.write(
            command="python fit.py {config}",
            recipe=recipe,
            search={"trials": 10, "confirm": 0, "space": space},
        )
    )
    points = analysis.load_study("study").points
    assert set(points["drop"]) <= {0, 0.1, 0.2, 0.3, 0.4}
    assert set(points.opt) == {
        "{name: adam}",
        "{name: sgd}",
    }
    assert points["opt.momentum"].between(0.5, 0.99).tolist() == (points.opt == "{name: sgd}").tolist()
    assert points.objective.tolist() == pytest.approx(
        (points["opt.momentum"].fillna(0) + points["drop"]).tolist()
    )
    assert "0 trial(s) to train" in lab.run("reports/study/best.yaml")
