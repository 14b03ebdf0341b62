"""Run jobs on a Ray cluster. Ray only places the jobs. The driver does the retrying, from the last checkpoint."""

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
from harness.trainers.job import USERS_PYTHONPATH, Job, Outcome

PROBE_SECONDS = 120
"""How long a node may take to describe itself."""


def _run(job: str) -> str:
    """On a node, run a job that is given as JSON, and return the outcome as JSON."""
    hide_malloc_settings()
    return run_job(Job.model_validate_json(job)).model_dump_json()


def _describe_node(store: Path) -> tuple[str | None, Hardware]:
    """Run on a node: return the id of the store that the node sees at `store`, or None, and the node's hardware."""
    return store_id(store), probe_hardware()


class RayExecutor:
    """The `Executor` for a Ray cluster. Each job is one Ray task, and every node must see the store."""

    def __init__(self, options: Options) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise InputError(
                "--ray needs Ray. Install this package with its extra: pip install '.[ray]'"
            ) from None
        self.ray, self.options = ray, options
        self._owns_connection = not ray.is_initialized()
        try:
            if self._owns_connection:
                ray.init(options.ray, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ResourceError(f"Could not join the Ray cluster at {options.ray}: {error}") from None
        nodes = [node for node in ray.nodes() if node["Alive"]]
        self._node_resources = [node["Resources"] for node in nodes]
        self.hardware = self._probe([node for node in nodes if node["Resources"].get("CPU")])
        self.slots = self.threads = 1
        self._gpu_share = 0.0
        """The fraction of a GPU that a one-GPU job reserves. Less than 1 if there are more slots than GPUs."""
        self._running: dict[Any, str] = {}
        """The ids of the running jobs, by Ray's reference to the task."""

    def _probe(self, nodes: list[dict[str, Any]]) -> Hardware:
        """The hardware of the nodes that can take a job. The cluster has a feature only if all those nodes do."""
        cores, memory, gpus = (
            int(sum(node.get(name, 0) for node in self._node_resources)) for name in ("CPU", "memory", "GPU")
        )
        # Ray would wait forever for a request that no node can meet.
        if not cores:
            raise ResourceError("The Ray cluster has no node with a CPU to spare. Start its workers first.")
        store = self.options.store.resolve()
        tasks = [self._start_describing(node, store) for node in nodes]
        found = []
        for node, task in zip(nodes, tasks, strict=True):
            hardware = self._checked_hardware(node, task, store)
            # In a cluster with GPUs, the features are those of the GPU nodes.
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

    def _start_describing(self, node: dict[str, Any], store: Path) -> Any:
        """Start `_describe_node` on one node, and return Ray's reference to the task."""
        # A task sees a node's GPU only if it reserves a share of one.
        gpus = 0.01 if node["Resources"].get("GPU") else 0
        on_node = {"ray.io/node-id": node["NodeID"]}
        return self._remote(_describe_node, gpus).options(num_cpus=0, label_selector=on_node).remote(store)

    def _checked_hardware(self, node: dict[str, Any], task: Any, store: Path) -> Hardware:
        """Wait for a node's `_describe_node` task. Raises if the node cannot run the harness or see the store."""
        name = f"Ray node {node['NodeManagerAddress']}"
        try:
            seen_store, hardware = self.ray.get(task, timeout=PROBE_SECONDS)
        except self.ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ResourceError(
                f"{name} could not run the harness ({cause}). Install the "
                "same release on every node, and check that the cluster has room."
            ) from None
        if seen_store != store_id(store):
            raise InputError(f"{name} does not see the store at {store}. Put --store on shared storage.")
        return hardware

    def _remote(self, function: Callable[..., Any], gpus: float) -> Any:
        """Wrap a function as a Ray task that reserves `gpus` GPUs, which may be a fraction.

        Each GPU task gets a new process, since a process that has used CUDA ignores the GPU that it is given next.
        """
        return self.ray.remote(num_gpus=gpus, max_calls=1 if gpus else 0)(function)

    def size(self, demand: Demand) -> None:
        options = replace(self.options, threads=self.options.threads or 1)
        self.slots, self.threads = share_machine(self.hardware, options, demand)
        usable = [node for node in self._node_resources if node.get("GPU") or not self.hardware.gpus]
        most_cpus = max(node.get("CPU", 0) for node in usable)
        if self.threads > most_cpus:
            raise InputError(
                f"--threads {self.threads}: no node of the cluster has more than {most_cpus:g} CPUs."
            )
        if not self.hardware.gpus or not demand.gpus:
            return
        most_gpus = max(node.get("GPU", 0) for node in usable)
        if demand.gpus > most_gpus:
            raise InputError(f"gpus: {demand.gpus}: no node of the cluster has more than {most_gpus:g} GPUs.")
        jobs_per_gpu = math.ceil(self.slots / self.hardware.gpus)
        # Ray counts resources to four decimals. Rounding down lets all the jobs fit.
        self._gpu_share = math.floor(1e4 / jobs_per_gpu) / 1e4

    def submit(self, job: Job) -> None:
        gpus = job.trial.cost.gpus
        share = self._gpu_share if gpus == 1 else gpus
        settings = {"env_vars": MALLOC_SETTINGS | {USERS_PYTHONPATH: os.environ.get("PYTHONPATH", "")}}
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
        if self._owns_connection:
            self.ray.shutdown()
