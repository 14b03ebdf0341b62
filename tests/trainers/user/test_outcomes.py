"""Studies in which runs fail or miss a target: `aggregate` and `result: {reach: X}`."""

from pathlib import Path

import pytest

CODE = """
def train(config, seed, report):
    open("calls", "a").write(".")
    for epoch in range(1, 9):
        loss = 10 / (config["speed"] * epoch) + (5 if seed == 0 and config["speed"] == 1 else 0)
        report(epoch=epoch, val_loss=loss)
    return {"val_loss": loss}

if __name__ == "__main__":
    import sys
    train({"speed": int(sys.argv[1])}, int(sys.argv[2]), lambda **point: print(point))
"""
KINDS = [{"command": "python fit.py {speed} {seed}"}, {"trainer": "fit:train"}]


def write(lab, kind, code=CODE, **keys):
    lab.files(fit_py=code)
    return lab.write(**{"recipe": {"speed": 1}, "grid": {"speed": [1, 2]}, "seeds": 3} | kind | keys)


@pytest.mark.parametrize("kind", KINDS)
def test_the_score_is_the_first_epoch_at_the_target_and_a_miss_is_no_failure(lab, kind):
    lab.run(write(lab, kind))
    output = lab.run(write(lab, kind, result={"reach": 2}))
    assert Path("calls").read_text() == "." * 6
    table = lab.table()
    assert table.main_epochs_to_target.tolist() == [5, 3]
    assert table.n.tolist() == [2, 3]
    assert table.reached.tolist() == pytest.approx([2 / 3, 1])
    assert table.complete.all()
    assert "67%" in output


def test_a_target_that_no_run_reaches_is_reported(lab):
    output = lab.run(write(lab, KINDS[1], result={"reach": 0.1}, seeds=2))
    assert "missed the target" in output
    assert lab.table().reached.tolist() == [0, 0]
    assert lab.table().verdict[1] == "no verdict"


def test_a_run_that_missed_is_verified_by_its_last_value(lab):
    path = write(lab, KINDS[1], result={"reach": 0.1}, seeds=1, grid=None)
    lab.run(path)
    assert "val_loss (dev): stored 6.25, rerun 6.25" in lab.run(path, "--verify")


def test_a_target_needs_a_curve(lab):
    path = write(lab, KINDS[0], "print('val_loss=1')", result={"reach": 2})
    assert "needs val_loss as a curve" in " ".join(lab.run(path, code=1).split())


def test_the_median_ranks_a_diverged_run_last(lab):
    code = "def train(config, seed): return {'acc': [0.9, 0.7, float('nan')][seed] if config['speed'] == 2 else 0.5}"
    lab.run(write(lab, KINDS[1], code, aggregate="median"), code=1)
    assert lab.table().main_acc.tolist() == [0.5, 0.7]
    assert lab.table().failed.tolist() == pytest.approx([0, 1 / 3])


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_diverged_is_not_trained_again(lab, kind):
    path = write(lab, kind, CODE.replace("(5 if", "(float('nan') if"), aggregate="median", seeds=2)
    lab.run(path, code=1)
    lab.run(path, code=1)
    assert Path("calls").read_text() == "." * 4
