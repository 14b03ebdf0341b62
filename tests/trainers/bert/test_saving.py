"""Checkpoints are written in the background, and a job leaves nothing behind in its worker."""

import errno
import gc
import os
import threading
import weakref

import pandas as pd
import pytest
import torch

from harness.driver.worker import run_job
from harness.store.ledger import Ledger
from harness.trainers.bert.training import saving
from harness.trainers.bert.training.learner import Learner
from harness.trainers.bert.training.loop import TrainingLoop
from harness.trainers.bert.training.saving import Saver, load_tensors
from harness.trainers.bert.trial import STATE, WEIGHTS, is_whole
from harness.trainers.job import Channel
from tests.support import make_job, make_trial, same_predictions, train


def before_each_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *arguments, **options: (action(*arguments), original(*arguments, **options))[1]
    )


def test_training_goes_on_while_the_disk_is_slow_and_the_epoch_counts_only_afterwards(tmp_path, monkeypatch):
    expected = train(tmp_path / "alone")[2]
    trial, ledger, flushed, seen = make_trial(tmp_path), Ledger(tmp_path), threading.Event(), []

    def slow(_):
        assert flushed.wait(60)

    def look(learner, index, step):
        if learner.epoch.stage == "joint" and index == 2 and not flushed.is_set():
            seen.extend([ledger.epoch(trial.weight_keys[1]), max(reported)])
            flushed.set()

    reported = []
    before_each_call(monkeypatch, os, "fsync", slow)
    before_each_call(monkeypatch, Learner, "step", look)
    before_each_call(monkeypatch, Channel, "report", lambda self, epochs, *_: reported.append(epochs))
    assert run_job(make_job(tmp_path, trial)).state == "complete"
    assert seen == [None, 0]
    assert max(reported) == 3
    assert same_predictions(pd.read_parquet(ledger.predictions(trial.key)), expected)


def test_an_epoch_is_recorded_only_with_both_its_files_whole(tmp_path, monkeypatch):
    whole = []

    def look(ledger, key, record):
        whole.append(all(is_whole(ledger.checkpoint(key, name)) for name in (WEIGHTS, STATE)))

    before_each_call(monkeypatch, Ledger, "write_epoch", look)
    train(tmp_path)
    assert whole == [True] * 3


@pytest.mark.parametrize("borrow", [False, True])
def test_a_file_holds_the_values_that_were_handed_over(tmp_path, monkeypatch, borrow):
    changed, values, saver = threading.Event(), torch.zeros(4), Saver(borrow)
    before_each_call(monkeypatch, saving, "save_file", lambda *_: changed.wait(0.2))
    saver.save({tmp_path / "file": {"values": values}})
    saver.release()
    values += 1
    changed.set()
    saver.close()
    assert not load_tensors(tmp_path / "file")[0]["values"].any()


@pytest.mark.parametrize("failing", [3, 4, 6])
def test_a_write_that_fails_ends_the_job_and_records_nothing_after_it(tmp_path, monkeypatch, failing):
    trial, calls = make_trial(tmp_path), []

    def fill_up(*_):
        calls.append(1)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    before_each_call(monkeypatch, saving, "save_file", fill_up)
    assert run_job(make_job(tmp_path, trial)).state == "disk_full"
    assert len(trial.history(Ledger(tmp_path))) == (failing - 1) // 2
    assert not list(tmp_path.glob("checkpoints/*/.*"))
    assert same_predictions(train(tmp_path)[2], train(tmp_path / "alone")[2])


def test_a_finished_job_is_freed_without_the_garbage_collector(tmp_path, monkeypatch):
    train(tmp_path / "first, since importing leaves cycles")
    held, backends = [], []
    before_each_call(
        monkeypatch,
        TrainingLoop,
        "run",
        lambda loop: held.extend(map(weakref.ref, (loop, loop.learner.model))),
    )
    before_each_call(
        monkeypatch, Learner, "step", lambda *_: backends.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    monkeypatch.setattr(gc, "collect", lambda: 0)
    torch.backends.cuda.enable_cudnn_sdp(True)
    gc.disable()
    try:
        train(tmp_path, {"pcgrad": True})
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()
    assert set(backends) == {False}
