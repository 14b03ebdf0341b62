"""`--slurm` and `--detach`, on the one-node cluster that `.ci/slurm` starts."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from harness import slurm, status
from harness.driver.executors import slurm_cluster
from harness.driver.slurm import sbatch
from harness.errors import ResourceError
from harness.trainers.user.process import GRACE_SECONDS
from tests.support import METHOD_ARMS, command, same_as_alone, wait_until

SCRIPT = """
    import os, signal, sys, time
    level, seed, folder = sys.argv[1:]
    # As Lightning does, it takes SIGTERM for a request to stop early, and then exits with 0.
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    resumed = os.path.exists(f"{folder}/checkpoint")
    open(f"{folder}/checkpoint", "w").close()
    # A shell does these, so that neither file counts as an input.
    os.system(f"f=LOG; echo {level} $SLURM_JOB_ID $OMP_NUM_THREADS {resumed} >>$f")
    print("accuracy: 0.001", flush=True)
    while not stopping and os.system("f=LOG; test -e $f.go"):
        time.sleep(0.2)
    if stopping:
        time.sleep(float(os.environ.get("SAVING_SECONDS", 0)))
        open(f"{folder}/saved", "w").close()
    else:
        print("accuracy:", int(level) / 100)
"""
SCORES = [0.01, 0.02, 0.03]


@pytest.fixture
def cluster(lab, slurm_for_tests, tmp_path_factory):
    """The lab, with a study of three trials that run until `go` is called."""
    log = tmp_path_factory.mktemp("outside") / "log"
    log.touch()
    lab.files(train_py=SCRIPT.replace("LOG", str(log)))
    lab.write(recipe={"level": 1}, command="python train.py {level} {seed} {dir}", grid={"level": [1, 2, 3]})
    lab.starts = lambda: [line.split() for line in log.read_text().splitlines()]
    lab.go = log.with_suffix(".go").touch
    yield lab
    slurm.cancel(queued(lab))


def queued(lab):
    jobs = slurm.own_jobs().values()
    return [job.id for job in jobs if job.script.startswith(str(lab.folder)) and not job.has_ended]


def shown(lab):
    return json.loads(lab.call(status.main, "--json"))[0]


def start_now(job_id):
    """Spare a requeued job the two minutes that Slurm makes it wait."""
    wait_until(lambda: slurm.jobs_with_ids([job_id])[job_id].state == "PENDING")
    time.sleep(2)  # A node refuses a job in the second in which it has ended it.
    slurm.call("scontrol", "update", f"JobId={job_id}", "StartTime=now")


@contextmanager
def driver(*flags):
    words = command("harness.study", "study.yaml", "--no-figures", *flags)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_built_in_trainer_gives_the_bits_that_it_gives_here(cluster):
    cluster.run(cluster.write(arms=METHOD_ARMS), "--slurm", "--time=30")
    assert cluster.steps == 0
    assert queued(cluster) == []
    assert same_as_alone(cluster.stored(), cluster.folder)


def test_a_cancelled_job_a_requeued_job_and_a_killed_driver_end_in_the_undisturbed_table(cluster):
    lab, flags = cluster, ("--slurm", "--cpus-per-task=1")
    lab.monkeypatch.setenv("SAVING_SECONDS", str(GRACE_SECONDS + 1))
    with driver(*flags) as first:
        wait_until(lambda: len(lab.starts()) == 3)
        cancelled, requeued, undisturbed = (job for _, job, _, _ in lab.starts())
        slurm.cancel([cancelled])
        slurm.call("scontrol", "requeue", requeued)
        start_now(requeued)
        wait_until(lambda: len(lab.starts()) == 5)
        first.kill()
        assert f"its job {cancelled} was cancelled" in first.stdout.read()
    assert shown(lab)["state"] == "dead"
    assert {requeued, undisturbed} < {job["job"] for job in shown(lab)["jobs"]}
    assert "--slurm --cpus-per-task=1" in lab.call(status.main)
    adopt = slurm_cluster.SlurmExecutor.adopt
    lab.monkeypatch.setattr(slurm_cluster.SlurmExecutor, "adopt", lambda *given: (adopt(*given), lab.go()))
    lab.run("study.yaml", *flags)
    assert [start[2:] for start in lab.starts()] == [["1", "False"]] * 3 + [["1", "True"]] * 2
    assert len(list(lab.store.glob("checkpoints/*/own/saved"))) == 2
    assert sorted(lab.scores().values()) == SCORES
    assert queued(lab) == []
    assert "CANCELLED" in "".join(lab.call(status.main, "--log", arm) for arm in lab.scores())


def test_retraining_first_stops_the_jobs_that_a_killed_driver_left(cluster):
    with driver("--slurm", "", "--workers", 1):
        wait_until(cluster.starts)
    run = cluster.run_job
    cluster.run_job = lambda job: (cluster.go(), run(job))[1]
    cluster.run("study.yaml", "--retrain")
    assert [resumed for *_, resumed in cluster.starts()] == ["False"] * 4
    assert sorted(cluster.scores().values()) == SCORES


def test_status_says_why_jobs_wait_and_ctrl_c_cancels_them(cluster):
    lab = cluster
    with driver("--slurm", f"--dependency=singleton --job-name={lab.folder.name}-{os.getpid()}") as process:
        wait_until(lambda: lab.starts() and lab.call(status.main).count("queued (Dependency)") == 2)
        wait_until(lambda: [shown(lab)[state] for state in ("running", "unfinished")] == [1, 2])
        assert sorted(job["job"] for job in shown(lab)["jobs"]) == sorted(queued(lab))
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert queued(lab) == []
    assert len(lab.starts()) == 1


def test_a_detached_driver_outlives_its_time_limit_and_takes_its_jobs_along_when_cancelled(cluster):
    lab = cluster
    lab.monkeypatch.setenv("MY_TOKEN", "never-in-the-store")
    flags = ("study.yaml", "--slurm", "--time=30", "--detach")
    assert "The driver is job" in lab.run(*flags)
    job = shown(lab)["detached"]["job"]
    assert "already" in lab.run(*flags, code=1)
    wait_until(lambda: len(lab.starts()) == 3)
    files = [path for path in lab.store.glob("[dj]*/**/*") if path.is_file()]
    assert not any(b"never-in-the-store" in path.read_bytes() for path in files)
    slurm.call("scancel", "--batch", "--signal=TERM", job)  # This is the warning before a time limit.
    wait_until(lambda: shown(lab)["state"] == "queued")
    start_now(job)
    wait_until(lambda: "Adopting" in lab.call(status.main, "--log"))
    assert len(lab.starts()) == 3
    slurm.cancel([job])
    wait_until(lambda: queued(lab) == [])
    assert shown(lab)["detached"]["exit_code"] == 130
    lab.go()
    lab.run(*flags)
    wait_until(lambda: shown(lab)["detached"]["exit_code"] == 0)
    assert sorted(lab.scores().values()) == SCORES


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slurm", "--partition=nowhere"], "invalid partition specified: nowhere"),
        (["--slurm", "--bogus", "--detach"], "unrecognized option '--bogus'"),
        (["--slurm", "", "--detach", "--slurm-driver", "-t soon"], "Invalid --time specification"),
        (["--slurm", "--time=9-0"], "PartitionTimeLimit"),
        (["--slurm", "-o log.txt"], "leave out -o"),
        (["--slurm", "--comment='open"], "No closing quotation"),
        (["--detach"], "Add --slurm"),
    ],
)
def test_wrong_options_stop_the_command(cluster, flags, message):
    assert message in cluster.run("study.yaml", *flags, code=2)
    wait_until(lambda: queued(cluster) == [])
    assert cluster.starts() == []


def test_a_full_queue_is_waited_for(cluster):
    cluster.go()
    refusals = [ResourceError("sbatch: error: QOSMaxSubmitJobPerUserLimit")] * 2
    submit = sbatch.submit

    def limited(*arguments, **keywords):
        if keywords["name"] == "harness-trial" and refusals:
            raise refusals.pop()
        return submit(*arguments, **keywords)

    cluster.monkeypatch.setattr(sbatch, "submit", limited)
    cluster.monkeypatch.setattr(slurm_cluster, "RESUBMIT_SECONDS", 0.1)
    assert cluster.run("study.yaml", "--slurm", "").count("QOSMaxSubmitJobPerUserLimit") == 1
    assert sorted(cluster.scores().values()) == SCORES


def test_a_missing_slurm_is_said_plainly(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder))
    assert "there is no sbatch on the PATH" in lab.run(lab.write(), "--slurm", "--gres=gpu:1", code=2)
