import json
from collections import Counter
from typing import get_args

import numpy as np
import pytest

from harness.data import reading
from harness.data.catalog import reviews
from harness.data.loading import load_task
from harness.data.source import DataSource, find_data_folder
from harness.data.task import Dataset, Task
from harness.errors import InputError

SYNTHETIC = DataSource(None, synthetic=True)


@pytest.fixture
def write(tmp_path):
    def write(name, header, rows):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if header is None:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            path.write_text("".join("\t".join(map(str, row)) + "\n" for row in (header.split(","), *rows)))
        return str(path)

    return write


@pytest.fixture
def folder(tmp_path, write):
    for split, size in (("train", 50), ("dev", 10)):
        rows = [(i, f"{split}{i}", f"{split} text {i}", i % 5) for i in range(size)]
        write(f"ids-sst-{split}.csv", ",id,sentence,sentiment", rows)
        write(f"ids-cfimdb-{split}.csv", "id,sentence,sentiment", [(i, f"{split} {i}", i) for i in (0, 1)])
        write(f"sts-{split}.csv", "id,sentence1,sentence2,similarity", [("x", split, "b", 2.5)])
    write("ids-sst-test-student.csv", "0,,id,sentence", [(1, 0.0, "abc", " hidden")])
    for name, rows in (("train", [(1, "a", "b", 1), (2, "c", "d", 5)]), ("trial", [(1, "B!", "Dev", 3)])):
        write(f"sick/SICK_{name}.txt", "pair_ID,sentence_A,sentence_B,relatedness_score", rows)
    return DataSource(tmp_path)


def column(examples, name):
    return examples.table[name].to_pylist()


def own(**keys):
    return load_task(Task(**keys), SYNTHETIC)


def test_the_courses_files(folder):
    data = load_task(Task(dataset="sst"), folder)
    assert data.splits["dev"].table.slice(3, 1).to_pylist() == [
        {"id": "dev3", "text_a": "dev text 3", "label": 3}
    ]
    assert column(data.splits["test"], "id") == ["abc"]
    assert np.isnan(data.splits["test"].labels).all()
    assert data.notes == ("sst: the files hold 50 training rows; the papers had 8,544.",)


def test_a_missing_file_is_named_with_its_folder(folder, tmp_path):
    with pytest.raises(InputError, match=r"quora-train\.csv and quora-dev\.csv") as error:
        load_task(Task(dataset="qqp"), folder)
    assert str(tmp_path) in str(error.value)


def test_a_label_off_the_catalogs_scale_is_refused(folder, write):
    write("ids-sst-dev.csv", "id,sentence,sentiment", [("a", "fine", 4), ("b", "great", 5)])
    with pytest.raises(InputError, match="line 3: the label '5'"):
        load_task(Task(dataset="sst"), folder)


def test_a_limit_takes_the_first_rows_of_the_capped_sample(folder):
    def ids(limit, cap):
        task = Task(dataset="sst", limit={"train": limit})
        return column(load_task(task, folder, {"sst": cap}).splits["train"], "id")

    assert ids(3, {}) == ["train0", "train1", "train2"]
    capped = ids(None, {"train": 20})
    assert len(set(capped)) == 20
    assert set(capped) != set(ids(20, {}))
    assert ids(5, {"train": 20}) == capped[:5]


def test_cfimdb_joins_sst_at_the_ends_of_its_scale(folder):
    task = Task(dataset="sst", extra="cfimdb", limit={"train": 2})
    data = load_task(task, folder)
    assert data.splits["train"].labels.tolist() == [0, 1, 0, 4, 0, 4]
    assert len(set(column(data.splits["train"], "id"))) == 6
    assert data.max_length == 512
    assert len(load_task(task, folder, {"cfimdb": {"train": 3}}).splits["train"]) == 5


def test_cfimdb_all_trains_on_both_splits(folder):
    splits = load_task(Task(dataset="cfimdb_all"), folder).splits
    assert {name: len(examples) for name, examples in splits.items()} == {"train": 4}


def test_sick_is_rescaled_and_its_overlap_with_dev_reported(folder):
    data = load_task(Task(dataset="sts", extra="sick"), folder)
    assert data.splits["train"].labels.tolist() == [2.5, 0, 5, 2.5]
    assert "overlap of 1 example" in data.notes[-1]


@pytest.mark.parametrize(
    ("dataset", "extra"),
    [("sst", "sick"), ("sts", "yelp"), ("qqp", "sick"), ("cfimdb_all", "cfimdb"), ("yelp", "yelp")],
)
def test_extra_data_must_fit(dataset, extra):
    with pytest.raises(InputError, match=f"'extra' names '{extra}'"):
        load_task(Task(dataset=dataset, extra=extra), SYNTHETIC, {dataset: {"train": 4, "dev": 4}})


def test_nli_uses_the_stand_in_until_the_train_files_are_there(folder, write):
    for split in ("test", "dev"):
        write(
            f"snli/snli-{split}.csv", "id,premise,hypothesis,label", [(1, split, "b", 0), (2, "c", "d", -1)]
        )
    write("mnli/dev.jsonl", None, [{"premise": "dev", "hypothesis": "f", "label": "contradiction"}])
    data = load_task(Task(dataset="nli"), folder)
    assert column(data.splits["train"], "id") == ["snli:1", "mnli:1"]
    assert data.splits["train"].labels.tolist() == [0, 2]
    assert "stand in" in data.notes[0]
    assert "test" not in data.splits

    for name in ("snli/snli_1.0_train.jsonl", "mnli/train.jsonl"):
        write(name, None, [{"sentence1": "train", "sentence2": "b", "gold_label": "neutral"}])
    data = load_task(Task(dataset="nli"), folder)
    assert column(data.splits["train"], "text_a") == ["train", "train"]
    assert not any("stand in" in note for note in data.notes)


def test_reviews_are_filtered_and_balanced(folder, write):
    good = [{"overall": i % 5 + 1.0, "reviewText": f"a review of fair length {i}"} for i in range(13)]
    bad = [{"overall": 5, "reviewText": text} for text in ("short", "x" * 513, good[4]["reviewText"])]
    write("amazon/Movies_and_TV_5.json", None, [*good[:5], *bad, {"overall": 4}, *good[5:]])
    write(
        "yelp/review_sample.json",
        None,
        [{"stars": s, "text": t} for s, t in enumerate(["x " * 500, *"abcde"])][1:],
    )
    data = load_task(Task(dataset="sst", extra=["amazon", "yelp"], limit={"train": 1}), folder)
    assert column(data.splits["train"], "text_a")[1:] == [*(row["reviewText"] for row in good[:10]), *"abcde"]
    assert data.splits["train"].labels[1:].tolist() == [0, 1, 2, 3, 4] * 3
    assert any("no text or rating (line 9)" in note for note in data.notes)


def test_reading_reviews_stops_when_the_sample_is_full(folder, write, monkeypatch):
    monkeypatch.setattr(reviews, "REVIEW_ROWS", 10)
    rows = [{"stars": i % 5 + 1, "text": f"review {i}"} for i in range(10)]
    write("yelp/review_sample.json", None, [{"stars": 1, "text": "long " * 500}, *rows, "not a review"])
    splits = load_task(Task(dataset="yelp"), folder).splits
    assert sorted(column(splits["train"], "text_a") + column(splits["dev"], "text_a")) == [
        r["text"] for r in rows
    ]


@pytest.mark.parametrize("name", get_args(Dataset))
def test_a_synthetic_twin_works_with_four_rows(name):
    data = load_task(Task(dataset=name), SYNTHETIC, {name: {"train": 4, "dev": 4}})
    assert "synthetic" in data.source
    for examples in data.splits.values():
        assert len(examples) == 4
        assert np.isfinite(examples.labels).all()
        assert len(set(examples.labels)) > 1


@pytest.mark.parametrize(
    ("name", "extra"), [("sst", ["cfimdb", "yelp", "amazon"]), ("sts", ["sick"]), ("qqp", []), ("nli", [])]
)
def test_synthetic_splits_do_not_overlap(name, extra):
    assert load_task(Task(dataset=name, extra=extra), SYNTHETIC).notes == ()


def test_synthetic_labels_follow_the_pair_with_some_noise():
    dev = load_task(Task(dataset="qqp"), SYNTHETIC).splits["dev"]
    pairs = zip(column(dev, "text_a"), column(dev, "text_b"), strict=True)
    alike = [
        len(set(a.split()) - set(b.split()) - {"how", "can", "why", "would", "should", ","}) == 0
        for a, b in pairs
    ]
    assert 0.8 < np.mean(alike == dev.labels) < 0.95


def test_the_dev_split_is_stratified_and_the_same_in_any_format(write):
    rows = [(f"text {i}", label) for i, label in enumerate(["a"] * 80 + ["b"] * 20 + ["rare"])]
    data = own(train=write("t.tsv", "text,label", rows))
    assert Counter(data.splits["dev"].labels) == {0: 8, 1: 2}
    assert len(data.splits["train"]) == 91
    assert data.notes[0] == "t.tsv: inferred text 'text', label 'label', kind classification."
    again = own(train=write("t.jsonl", None, [{"text": text, "label": label} for text, label in rows]))
    assert again.splits["dev"].digest == data.splits["dev"].digest


def test_a_regression_split_spans_the_scale(write):
    data = own(train=write("t.tsv", "text,label", [(f"text {i}", i / 10) for i in range(100)]))
    assert (data.kind, data.label_range) == ("regression", (0, 9.9))
    assert data.splits["dev"].labels.astype(int).tolist() == list(range(10))


def test_an_unseen_dev_label_gets_its_own_class(write):
    train = write("t.tsv", "text,label", [("one", "y"), ("two", "z")])
    data = own(train=train, dev=write("d.tsv", "Label,Text", [("a", "three"), ("Z", "four")]))
    assert (data.classes, data.splits["dev"].labels.tolist()) == (("y", "z", "a"), [2, 1])
    assert any("never seen in training ('a')" in note for note in data.notes)


def test_named_classes_set_the_order(write):
    train = write("t.tsv", "text,label", [("one", "1.0"), ("two", "2.0")])
    data = own(train=train, dev=train, classes={"2": "high", "1": "low"})
    assert (data.classes, data.values) == (("high", "low"), ("2.0", "1.0"))
    assert data.splits["train"].labels.tolist() == [1, 0]
    with pytest.raises(InputError, match=r"line 2: the label '1\.0' is not among"):
        own(train=train, classes={"2": "high"})


@pytest.mark.parametrize(("header", "row"), [("text", ["three"]), ("text,label", ["three", -1])])
def test_a_test_file_may_hide_its_labels(write, header, row):
    train = write("t.tsv", "text,label", [("one", 0), ("two", 1)])
    data = own(train=train, dev=train, test=write("test.tsv", header, [row]), label="label")
    assert np.isnan(data.splits["test"].labels).tolist() == [True]
    assert data.classes == ("0", "1")


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("text", [["one"], ["two"]], "found no labels"),
        ("text,label", [("one", 1), ("two", 1)], "nothing to learn"),
        ("text,label", [("one", 0), ("two", 1)], "too few rows"),
    ],
)
def test_a_file_that_cannot_be_trained_on(write, header, rows, message):
    with pytest.raises(InputError, match=message):
        own(train=write("t.tsv", header, rows))


def test_repeated_ids_give_way_to_row_numbers(write):
    train = write("t.tsv", "id,text,label", [(7, "one", 0), (7, "two", 1)])
    assert column(own(train=train, dev=train).splits["train"], "id") == ["1", "2"]


def test_a_file_is_parsed_once_until_it_changes(write, monkeypatch):
    calls, read_sheet = [], reading.read_sheet
    monkeypatch.setattr(reading, "read_sheet", lambda *args: calls.append(args) or read_sheet(*args))
    rows = [(f"text {i}", i % 2) for i in range(20)]
    train = write("t.tsv", "text,label", rows)
    own(train=train)
    own(train=train, limit={"train": 5})
    assert len(calls) == 1
    write("t.tsv", "text,label", rows[:12])
    assert len(own(train=train).splits["train"]) == 10


def test_the_data_folder_comes_from_the_flag_then_the_environment_then_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_data_folder(None) is None
    for name in ("data", "environment", "flag"):
        (tmp_path / name).mkdir()
    assert find_data_folder(None).name == "data"
    monkeypatch.setenv("HARNESS_DATA", "environment")
    assert find_data_folder(None).name == "environment"
    assert find_data_folder(tmp_path / "flag").name == "flag"
    with pytest.raises(InputError, match="--data names"):
        find_data_folder(tmp_path / "absent")
