from contextlib import closing

import psutil

from harness.driver import executors
from harness.driver.options import Options
from tests.support import CPU, make_job, make_trial, wait_until


def test_a_worker_is_reused_until_it_is_old(tmp_path, monkeypatch):
    others = set(psutil.Process().children())

    def workers_after(seed):
        executor.submit(make_job(tmp_path, make_trial(tmp_path, seed=seed)))
        ((_, outcome),) = wait_until(lambda: executor.wait(1))
        assert outcome.state == "complete"
        return set(psutil.Process().children()) - others

    with closing(executors.LocalExecutor(Options())) as executor:
        executor.hardware = CPU
        assert len(first := workers_after(0)) == 1 and workers_after(1) == first
        monkeypatch.setattr(executors, "WORKER_SECONDS", 0)
        assert workers_after(2) == set()
        assert workers_after(3) == set()
