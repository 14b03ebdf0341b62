import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from harness.driver import executors
from harness.driver.executors.base import Demand
from harness.driver.executors.ray_cluster import RayExecutor
from harness.errors import InputError
from harness.options import Options
from harness.store.folder import create_store, store_id
from harness.trainers.job import Outcome
from tests.support import CPU, make_job, make_trial, wait_until


def test_a_worker_is_reused_until_a_capture_has_failed_in_it(tmp_path, monkeypatch):
    others = set(psutil.Process().children())

    def workers_after(seed):
        executor.submit(make_job(tmp_path, make_trial(tmp_path, seed=seed)))
        wait_until(lambda: executor.wait(1))
        return set(psutil.Process().children()) - others

    with closing(executors.LocalExecutor(Options())) as executor:
        executor.hardware = CPU
        first = workers_after(0)
        assert len(first) == 1
        assert workers_after(1) == first
        assert "tcache_count=0" in next(iter(first)).environ()["GLIBC_TUNABLES"]
        monkeypatch.setattr(Outcome, "model_validate_json", lambda _: Outcome(state="no_graphs"))
        assert workers_after(2) == set()


class FakeRay:
    """A stand-in for Ray. `sights` has each node's store id and hardware, and `tasks` each started task's options."""

    exceptions = SimpleNamespace(RayError=type("RayError", (Exception,), {}))

    def __init__(self, sights):
        self.sights, self.tasks = sights, []

    def is_initialized(self):
        return True

    def nodes(self):
        return [
            {
                "Alive": True,
                "NodeID": name,
                "NodeManagerAddress": name,
                "Resources": {"CPU": 4, "GPU": hardware.gpus, "memory": 2**36},
            }
            for name, (_, hardware) in self.sights.items()
        ]

    def remote(self, **declared):
        def options(**chosen):
            self.tasks.append(declared | chosen)
            return SimpleNamespace(remote=lambda _: chosen.get("label_selector", {}).get("ray.io/node-id"))

        return lambda function: SimpleNamespace(options=options)

    def get(self, node, timeout):
        return self.sights[node]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    def join(**nodes):
        sights = {
            name: (None if name == "blind" else store_id(tmp_path), node) for name, node in nodes.items()
        }
        monkeypatch.setitem(sys.modules, "ray", FakeRay(sights))
        return RayExecutor(Options(store=tmp_path, ray="auto"))

    create_store(tmp_path)
    return join


NEW, OLD = replace(CPU, gpus=1, bf16=True), replace(CPU, gpus=1)


def test_every_node_of_a_cluster_must_see_the_store(cluster):
    with pytest.raises(InputError, match="Ray node blind does not see the store"):
        cluster(head=CPU, blind=CPU)


def test_a_cluster_has_bf16_only_if_all_its_gpus_do(cluster):
    assert cluster(head=CPU, a=NEW, b=NEW).hardware.bf16
    assert not cluster(a=NEW, b=OLD, c=NEW).hardware.bf16


@pytest.mark.parametrize(("node", "calls"), [(NEW, 1), (CPU, 0)])
def test_each_gpu_task_gets_a_new_process(cluster, tmp_path, node, calls):
    executor, trial = cluster(only=node), make_trial(tmp_path, hardware=node)
    executor.size(Demand.of(1, [trial]))
    executor.submit(make_job(tmp_path, trial))
    assert [task["max_calls"] for task in executor.ray.tasks] == [calls, calls]
