import json
import re
import signal
import subprocess
import urllib.request
from itertools import takewhile

import pytest

from analysis import report
from harness.errors import InputError
from harness.store import client
from harness.store.folder import create_database, create_store
from tests.support import command

ARMS = {"a": {}, "50% 'b' & <c>": {"tasks.qqp.encoding": "bi"}}


def test_reading_pages_through_every_run(lab, monkeypatch):
    lab.run(lab.write(arms=ARMS, seeds=3))
    monkeypatch.setattr(client, "PAGE", 2)
    assert [trial.state for trial in lab.stored().trials] == ["complete"] * 6


def test_a_deleted_experiment_is_restored_and_logged_again(lab):
    study = lab.write("it's a study", arms=ARMS)
    lab.run(study)
    connection = client.Connection(lab.store)
    connection.client.delete_experiment(lab.runs()[0].info.experiment_id)
    lab.run(study)
    assert lab.steps == 0 and [run.info.status for run in lab.runs()] == ["FINISHED"] * 2


def test_a_half_built_database_is_never_opened(tmp_path):
    def dies(url):
        (tmp_path / url.rpartition("/")[2]).write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_database(tmp_path / "x.db", dies)
    create_database(tmp_path / "x.db", lambda url: (tmp_path / url.rpartition("/")[2]).write_text("whole"))
    assert [path.read_text() for path in tmp_path.glob("*x.db*")] == ["whole"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2, "id": "x"}')
    with pytest.raises(InputError, match="has format 2"):
        create_store(tmp_path)


def test_a_missing_store_is_named_and_not_created(lab):
    assert "no store in absent" in lab.call(report.main, "--store", "absent", code=2)
    assert not (lab.folder / "absent").exists()


def test_the_ui_serves_a_moved_stores_runs_and_artifacts(lab):
    lab.run(lab.write(arms=ARMS))
    (parent,) = lab.runs("study")
    moved = lab.store.rename(lab.folder / "moved")
    arguments = command("harness.ui", "--store", moved, "--port", 0)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as ui:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, ui.stdout))
            base = re.search(r"http://127.0.0.1:\d+", printed)[0]
            assert f"/#/experiments/{parent.info.experiment_id}/runs?workflowType=machine_learning" in printed
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(
                f"{base}/get-artifact?run_uuid={parent.info.run_id}&path=manifest.json"
            ) as answer:
                assert [arm["name"] for arm in json.load(answer)["arms"]] == list(ARMS)
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 130
