"""A real Ray cluster, MLflow server and PostgreSQL, all on loopback."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import psutil
import pytest

from harness.store.client import QUIET, Connection, database_url
from harness.store.logged import logged_studies
from tests.analysis.sources.test_trackers import check, log_runs
from tests.support import METHOD_ARMS, RECIPE, command, run, same_as_alone, wait_until, write_study

HEAD = """
import sys, ray
context = ray.init(address="local", num_cpus=2, num_gpus=int(sys.argv[1]),
                   include_dashboard=False, _node_ip_address="127.0.0.1",
                   object_store_memory=100_000_000)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""
GPU_SCRIPT = """
    import os, sys
    level, _, data = sys.argv[1:]
    if level == "-1":
        sys.exit(3)
    gpus = set(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) - {""}
    print("score:", int(os.environ.get("BONUS", 0)) + int(open(f"{data}/data").read()) + 10 * len(gpus) + int(level))
"""
LONGER = {"stages.joint.epochs": 6}


@pytest.fixture
def database():
    """Makes empty PostgreSQL databases."""
    server = os.environ.get("HARNESS_TEST_POSTGRES")
    if not server:
        pytest.skip("needs PostgreSQL: set HARNESS_TEST_POSTGRES to postgresql://USER@127.0.0.1:PORT")
    import psycopg

    def create():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    return create


@contextmanager
def started(arguments, **options):
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (*psutil.Process(process.pid).children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


@contextmanager
def mlflow_server(url, folder, port):
    environment = (
        os.environ
        | QUIET
        | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": str(Path(sys.executable).parent)}
    )
    flags = [
        "--backend-store-uri",
        url,
        "--artifacts-destination",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    with started(
        command("mlflow", "server", *flags, "--workers", 1), env=environment, stderr=subprocess.DEVNULL
    ):
        wait_until(lambda: listening(port))
        yield


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def busy_worker(head):
    for process in psutil.Process(head.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::_run"):
                return process
    return None


def ray_environment(home):
    # Without these, Ray asks cloud metadata services and routes to the internet to learn its address.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # By default its workers yield to every other test.
        "RAY_worker_niceness": "0",
        "RAY_raylet_start_wait_time_s": "300",
        "COLUMNS": "200",
    }


def test_scripts_on_ray_get_their_steps_their_gpus_and_the_commands_variables(lab):
    """The node's four GPUs are only numbers, which Ray hands out as it would real ones."""
    lab.files(prepare_py="import sys; open(sys.argv[1] + '/data', 'w').write('100')", train_py=GPU_SCRIPT)
    keys = {
        "steps": {"data": "python prepare.py {dir}"},
        "command": "python train.py {level} {seed} {data.dir}",
    }
    lab.write("pairs", {"level": 1}, gpus=2, grid={"level": [1, 2, -1]}, objective="score", **keys)
    lab.write("none", {"level": 1}, gpus=0, objective="score", **keys)
    environment = ray_environment(lab.folder)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started([sys.executable, "-c", HEAD, "4"], env=environment, **pipes) as head:
        flags = ["pairs.yaml", "none.yaml", "--ray", head.stdout.readline().strip(), "--no-figures"]
        output = run("harness.study", *flags, cwd=lab.folder, env=environment | {"BONUS": "1000"}, code=1)
    assert "on 2 worker(s)" in output
    assert "exited with code 3" in output
    assert sorted(lab.scores("pairs").values()) == [1121, 1122]
    assert list(lab.scores("none").values()) == [1101]


def test_a_study_on_ray_outlives_a_killed_worker_and_a_server_that_goes_down(tmp_path, database, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    mlflow_url, optuna_url, uri = database(), database(), f"http://127.0.0.1:{port}"
    environment = ray_environment(tmp_path)
    study, log = write_study(tmp_path, recipe=RECIPE | LONGER, arms=METHOD_ARMS, seeds=2), tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        started([sys.executable, "-c", HEAD, "0"], env=environment, **pipes) as head,
        log.open("w") as output,
    ):
        flags = ["--ray", head.stdout.readline().strip(), "--optuna", optuna_url, "--no-figures"]
        first_server = mlflow_server(mlflow_url, tmp_path / "served", port)
        first_server.__enter__()
        options = {
            "cwd": tmp_path,
            "env": environment | {"MLFLOW_TRACKING_URI": uri},
            "stdout": output,
            "stderr": output,
        }
        with started(command("harness.study", study, *flags), **options) as driver:
            try:
                wait_until(
                    lambda: len(list(tmp_path.glob("mlruns/cache/epochs/*.json"))) > 2 or driver.poll()
                )
                assert driver.poll() is None, log.read_text()
                wait_until(lambda: busy_worker(head)).kill()
            finally:
                first_server.__exit__(None, None, None)
            wait_until(lambda: "does not answer" in log.read_text())
            with mlflow_server(mlflow_url, tmp_path / "served", port):
                assert driver.wait(400) == 0, log.read_text()
                monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
                (stored,) = logged_studies(tmp_path / "nowhere")
                assert same_as_alone(stored.load(), tmp_path, LONGER)
                runs = Connection(tmp_path).runs([stored.experiment_id], "")
                assert [item.info.status for item in runs] == ["FINISHED"] * 5
    assert "its Ray worker died" in log.read_text()
    assert len(optuna.load_study(study_name="study/arms", storage=optuna_url).trials) == 4
    assert not list((tmp_path / "mlruns").glob("*.db"))


def test_runs_read_through_a_server_give_the_databases_table(tmp_path):
    log_runs(url := database_url(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with mlflow_server(url, tmp_path / "artifacts", port):
        check(f"http://127.0.0.1:{port}")
