"""The real Hub client against a server on loopback."""

import gzip
import hashlib
import io
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from harness.data.catalog.datasets import AMAZON, GLUE, IMDB, SICK, SNLI, SST5, YELP
from harness.data.catalog.loading import hub_serves_data
from harness.data.loading import load_task
from harness.data.source import DataSource
from harness.data.task import Task
from harness.errors import InputError, ResourceError

HUB = DataSource(None)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        commit = re.search("[0-9a-f]{40}", self.path)
        self.send_response(
            self.server.failure or next(self.server.hiccups, lambda: None)() or (404 if body is None else 200)
        )
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("X-Repo-Commit", commit[0] if commit else "a" * 40)
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.failure = {}, [], None
        self.hiccups = iter(())

    def add(self, repo, name, rows):
        if "." in name:
            body = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
        else:
            name, stream = f"{name}-00000-of-00001.parquet", io.BytesIO()
            pq.write_table(pa.Table.from_pylist(rows), stream)
            body = stream.getvalue()
        path = f"/datasets/{repo[0]}/resolve/{repo[1]}/{name}"
        self.files[path] = gzip.compress(body) if name.endswith(".gz") else body


def rows(texts, label, values, tag=""):
    return [{**{t: f"the {t} of {tag} row {i}" for t in texts}, label: v} for i, v in enumerate(values)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for split in ("train", "dev", "test"):
        server.add(SST5, f"{split}.jsonl", rows(["text"], "label", range(5), split))
    for split in ("train", "validation"):
        server.add(GLUE, f"qqp/{split}", rows(["question1", "question2"], "label", [0, 1], split))
        server.add(GLUE, f"stsb/{split}", rows(["sentence1", "sentence2"], "label", [0.5, 5.0], split))
    yield server
    server.shutdown()
    server.server_close()


def labels(name, **keys):
    data = load_task(Task(dataset=name, **keys), HUB)
    return {split: examples.labels.tolist() for split, examples in data.splits.items()}


def test_pinned_files_are_fetched_once(hub):
    assert hub_serves_data()
    first = [labels(name) for name in ("sst", "qqp", "sts")]
    assert first[0]["test"] == [0, 1, 2, 3, 4]
    assert first[1:] == [{"train": [0, 1], "dev": [0, 1]}, {"train": [0.5, 5], "dev": [0.5, 5]}]
    hub.requests.clear()
    assert hub_serves_data()
    assert [labels(name) for name in ("sst", "qqp", "sts")] == first
    assert hub.requests == []


@pytest.mark.parametrize(("status", "error"), [(403, InputError), (404, InputError), (503, ResourceError)])
def test_a_hub_that_refuses_is_asked_once_and_a_failing_one_for_a_while(hub, status, error):
    hub.failure = status
    assert not hub_serves_data()
    assert (len(hub.requests) == 1) == (error is InputError)
    with pytest.raises(error, match=r"SetFit/sst5.*--data"):
        labels("sst")


@pytest.mark.parametrize("hiccup", [lambda: 429, lambda: time.sleep(1.2)])
def test_a_busy_or_slow_hub_is_asked_again(hub, hiccup, monkeypatch):
    monkeypatch.setattr("harness.data.hub.PROBE_SECONDS", 1)
    hub.hiccups = iter([hiccup])
    assert hub_serves_data()
    assert hub.requests[0] == hub.requests[1]


def test_a_folder_never_falls_back_to_the_hub(hub, tmp_path):
    with pytest.raises(InputError, match=r"ids-sst-train\.csv"):
        load_task(Task(dataset="sst"), DataSource(tmp_path))
    assert hub.requests == []


def test_nli_and_sick(hub):
    for split in ("train", "validation", "test"):
        hub.add(SNLI, f"plain_text/{split}", rows(["premise", "hypothesis"], "label", [0, -1], split))
    for split in ("train", "validation_matched"):
        hub.add(GLUE, f"mnli/{split}", rows(["premise", "hypothesis"], "label", [2], split))
    hub.add(SICK, "test.jsonl.gz", rows(["sentence1", "sentence2"], "score", [3.0]))
    assert labels("nli") == {"train": [0, 2], "dev": [0, 2], "test": [0]}
    assert labels("sts", extra="sick")["train"] == [0.5, 5, 2.5]


def test_reviews_are_kept_for_when_the_hub_is_down(hub):
    for split in ("train", "test"):
        hub.add(IMDB, f"plain_text/{split}", rows(["text"], "label", [1], split))
    hub.add(YELP, "yelp_review_full/train", rows(["text"], "label", range(5)))
    hub.add(
        AMAZON,
        "raw/review_categories/Movies_and_TV.jsonl",
        rows(["text"], "rating", range(1, 6), "one\u2028more"),
    )
    expected = [0, 1, 2, 3, 4] * 3 + [4, 4]
    assert labels("sst", extra=["yelp", "amazon", "cfimdb"])["train"] == expected
    hub.failure = 503
    assert labels("sst", extra=["yelp", "amazon", "cfimdb"])["train"] == expected


def test_an_own_file_on_the_hub(hub):
    hub.add(("me/notes", "v1"), "all/rows.jsonl", rows(["text"], "label", ["a", "b"] * 10))
    data = load_task(Task(train="hf://datasets/me/notes@v1/all/rows.jsonl"), HUB)
    assert (data.classes, data.source, len(data.splits["dev"])) == (("a", "b"), "rows.jsonl", 2)
    with pytest.raises(InputError, match="OWNER/NAME/FILE"):
        load_task(Task(train="hf://datasets/me/notes"), HUB)
