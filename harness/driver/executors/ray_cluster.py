"""Run jobs on a Ray cluster. Ray only places them: the driver retries, from the last checkpoint."""

import logging
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.driver.executors.base import Demand, share_machine
from harness.driver.worker import MALLOC_SETTINGS, hide_malloc_settings, run_job
from harness.errors import InputError, ResourceError
from harness.hardware import Hardware, probe_hardware
from harness.options import Options
from harness.store.folder import store_id
from harness.trainers.job import Job, Outcome

PROBE_SECONDS = 120


def _run(job: str) -> str:
    hide_malloc_settings()
    return run_job(Job.model_validate_json(job)).model_dump_json()


def _look(store: Path) -> tuple[str | None, Hardware]:
    return store_id(store), probe_hardware()


class RayExecutor:
    def __init__(self, options: Options) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise InputError(
                "--ray needs Ray. Install this package with its extra: pip install '.[ray]'"
            ) from None
        self.ray, self.options = ray, options
        self._ours = not ray.is_initialized()
        try:
            if self._ours:
                ray.init(options.ray, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ResourceError(f"Could not join the Ray cluster at {options.ray}: {error}") from None
        nodes = [node for node in ray.nodes() if node["Alive"]]
        self._nodes = [node["Resources"] for node in nodes]
        self.hardware = self._probe([node for node in nodes if node["Resources"].get("CPU")])
        self.slots = self.threads = 1
        self._share = 0.0
        self._running: dict[Any, str] = {}

    def _probe(self, nodes: list[dict[str, Any]]) -> Hardware:
        """Look at every node that can take a job. The cluster has only what all of them have."""
        cores, memory, gpus = (
            int(sum(node.get(name, 0) for node in self._nodes)) for name in ("CPU", "memory", "GPU")
        )
        # Ray would wait forever for a request that no node can meet.
        if not cores:
            raise ResourceError("The Ray cluster has no node with a CPU to spare. Start its workers first.")
        store = self.options.store.resolve()
        looks = [
            self._remote(_look, 0.01 if node["Resources"].get("GPU") else 0)
            .options(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]})
            .remote(store)
            for node in nodes
        ]
        found = []
        for node, look in zip(nodes, looks, strict=True):
            name = f"Ray node {node['NodeManagerAddress']}"
            try:
                seen, hardware = self.ray.get(look, timeout=PROBE_SECONDS)
            except self.ray.exceptions.RayError as error:
                raise ResourceError(
                    f"{name} could not run the harness ({str(error).strip().splitlines()[-1]}). Install the "
                    "same release on every node, and check that the cluster has room."
                ) from None
            if seen != store_id(store):
                raise InputError(f"{name} does not see the store at {store}. Put --store on shared storage.")
            if node["Resources"].get("GPU") or not gpus:
                found.append(hardware)
        return Hardware(
            cores,
            memory,
            gpus,
            bf16=bool(gpus) and all(node.bf16 for node in found),
            cpu_bf16=all(node.cpu_bf16 for node in found),
            gpu_description="; ".join(dict.fromkeys(node.gpu_description for node in found)),
            gpu_problem=next((node.gpu_problem for node in found if node.gpu_problem), ""),
        )

    def _remote(self, function: Callable[..., Any], gpus: float) -> Any:
        """A process that has used CUDA ignores the GPU that it is given next, so each GPU task gets a new one."""
        return self.ray.remote(num_gpus=gpus, max_calls=1 if gpus else 0)(function)

    def size(self, demand: Demand) -> None:
        options = replace(self.options, threads=self.options.threads or 1)
        self.slots, self.threads = share_machine(self.hardware, options, demand)
        usable = [node for node in self._nodes if node.get("GPU") or not self.hardware.gpus]
        if self.threads > (most := max(node.get("CPU", 0) for node in usable)):
            raise InputError(f"--threads {self.threads}: no node of the cluster has more than {most:g} CPUs.")
        if self.hardware.gpus and demand.gpus:
            if demand.gpus > (most := max(node.get("GPU", 0) for node in usable)):
                raise InputError(f"gpus: {demand.gpus}: no node of the cluster has more than {most:g} GPUs.")
            self._share = math.floor(1e4 / math.ceil(self.slots / self.hardware.gpus)) / 1e4

    def submit(self, job: Job) -> None:
        gpus = job.trial.cost.gpus
        share = self._share if gpus == 1 else gpus
        settings = {"env_vars": MALLOC_SETTINGS}
        task = self._remote(_run, share).options(num_cpus=self.threads, max_retries=0, runtime_env=settings)
        self._running[task.remote(job.model_dump_json())] = job.id

    def wait(self, seconds: float) -> list[tuple[str, Outcome]]:
        if not self._running:
            time.sleep(seconds)
            return []
        ready, _ = self.ray.wait(list(self._running), timeout=seconds)
        return [(self._running.pop(reference), self._outcome(reference)) for reference in ready]

    def _outcome(self, reference: Any) -> Outcome:
        try:
            return Outcome.model_validate_json(self.ray.get(reference))
        except self.ray.exceptions.RayError as error:
            return Outcome(state="crashed", reason=f"its Ray worker died ({type(error).__name__})")

    def close(self) -> None:
        for reference in self._running:
            self.ray.cancel(reference, force=True)
        if self._ours:
            self.ray.shutdown()
