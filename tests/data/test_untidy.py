"""No label is reinterpreted, and no row dropped, without a word."""

import pytest

from harness.data import hub
from harness.data.loading import load_task
from harness.data.source import DataSource
from harness.data.task import Task
from harness.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(lines, **keys):
        (path := tmp_path / "rows.txt").write_text("\n".join(lines))
        return load_task(Task(train=str(path), dev=str(path), **keys), DataSource(None))

    return load


def labelled(labels, times=10):
    rows = (f"This is the text of row {row}.\t{label}" for row, label in enumerate(labels * times))
    return ["text\tlabel", *rows]


def noted(data, words):
    return any(words in note for note in data.notes)


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "4", "4,27", "1,3"],
        ["[0, 1, 0]", "[1, 0, 0]"],
        ["joy", "anger", "joy|anger"],
        ["['a', 'b']", "['a']"],
    ],
)
def test_labels_that_may_be_lists_get_a_note(load, labels):
    assert noted(load(labelled(labels)), "Multi-label data is not supported")


@pytest.mark.parametrize("labels", [["0", "1", "2", "0,1,2"], ["3", "1,250"]])
def test_a_refusal_of_such_labels_names_them_too(load, labels):
    with pytest.raises(InputError, match="Multi-label"):
        load(labelled(labels))


@pytest.mark.parametrize(
    "labels", [["1,5", "2,25", "4,0"], ["Arts, Crafts", "Toys"], ["1", "1.0", "2"], ["(none)", "some"]]
)
def test_ordinary_labels_get_no_such_note(load, labels):
    data = load(labelled(labels))
    assert not noted(data, "Multi-label")
    assert not noted(data, "one number")


@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2", "2.1"], ["01", "001", "010", "10"]])
def test_codes_that_are_one_number_get_a_note_and_classes_keeps_them_apart(load, labels):
    assert noted(load(labelled(labels)), f"'{labels[0]}', '{labels[1]}' are read as one number")
    data = load(labelled(labels), classes=dict(zip(labels, "abcd", strict=True)))
    assert (data.classes, data.values) == (tuple("abcd"), tuple(labels))
    assert not noted(data, "one number")
    assert data.splits["train"].labels.tolist() == [0, 1, 2, 3] * 10


def test_a_study_file_keeps_the_spelling_of_such_classes(lab):
    (lab.folder / "rows.tsv").write_text("\n".join(labelled(["1.1", "1.10"])))
    lab.files(
        study_yaml="""
        profile: smoke
        seeds: 1
        recipe: {max_length: 8, tasks: {topic: {train: rows.tsv, classes: {1.1: early, 1.10: late}}}}
        """
    )
    lab.run("study.yaml")
    assert lab.stored().trials[0].result.tasks["topic"].classes == ("early", "late")


def test_two_spellings_with_one_name_are_one_class_and_a_third_of_two_classes_is_refused(load):
    assert load(labelled(["1", "01", "2"]), classes={"1": "a", "01": "a", "2": "b"}).classes == ("a", "b")
    with pytest.raises(InputError, match="'1' is not among"):
        load(labelled(["1", "01", "001"]), classes={"01": "a", "001": "b"})


def test_extra_fields_after_tabs_are_left_out_with_a_note(load):
    rows = [f"news\t{row % 5}.5\tA driver parks van {row}.\tSomeone leaves car {row}." for row in range(20)]
    clean = load(rows)
    data = load([row + "\tone\ttwo" * (number > 15) for number, row in enumerate(rows)])
    assert data.splits["train"].digest == clean.splits["train"].digest
    assert len(data.splits["train"]) == 20
    assert noted(data, "4 rows with too many fields (line 17")


def test_a_tab_that_shifts_the_label_is_still_refused(load):
    with pytest.raises(InputError, match="line 22: the row has 3 fields"):
        load([*labelled(["yes", "no"]), "A text with\ta tab.\tyes"])


def test_examples_above_the_header_are_kept_and_titles_are_not(load):
    header, *rows = labelled(["0", "1"])
    clean, shuffled = load([header, *rows]), load([*rows[:3], header, *rows[3:]])
    assert shuffled.splits["train"].digest == clean.splits["train"].digest
    assert noted(shuffled, "3 examples above it kept")
    assert load(["Exported in\t2024", header, *rows]).splits["train"].digest == clean.splits["train"].digest


def test_a_git_lfs_pointer_is_named(load):
    with pytest.raises(InputError, match="Git LFS pointer"):
        load(["version https://git-lfs.github.com/spec/v1", "oid sha256:5fb370b3", "size 299636"])


def test_an_escaped_revision_is_not_escaped_again(monkeypatch):
    monkeypatch.setattr(hub.HubFile, "download", lambda file: file.url)
    url = hub.local_path("hf://datasets/a/b@refs%2Fconvert%2Fparquet/default/0000.parquet")
    assert url.endswith("/resolve/refs%2Fconvert%2Fparquet/default/0000.parquet")


@pytest.mark.parametrize("labels", [["a", "b", "c"], ["0.5", "1.5", "2.5", "3.5"]])
def test_a_limit_on_a_sorted_file_gets_a_note(load, labels):
    assert noted(
        load(labelled(sorted(labels * 50), 1), limit={"train": 40}), "limit.train takes the first 40"
    )
    assert not noted(load(labelled(labels, 50), limit={"train": 40}), "seems sorted")


def test_a_dev_split_with_hardly_any_of_a_class_gets_a_note(load):
    assert noted(load(labelled(["no"] * 30 + ["yes"], 3)), "dev holds only 3 rows of 'yes'")
    assert not noted(load(labelled(["no", "yes"], 3)), "holds only")


@pytest.mark.parametrize(
    ("name", "rows", "note"),
    [
        ("codes.csv", 40, "one number"),
        ("zeros.csv", 40, "one number"),
        ("header-line-4.csv", 20, "3 examples above it kept"),
        ("multilabel-ids.tsv", 40, "Multi-label"),
        ("multilabel-list.csv", 40, "Multi-label"),
        ("ragged.tsv", 20, "too many fields"),
    ],
)
def test_the_reported_files(real_data, name, rows, note):
    data = load_task(Task(train=str(real_data.parent / "cases/files" / name)), DataSource(None))
    assert sum(map(len, data.splits.values())) == rows
    assert noted(data, note)


def test_later_rows_may_have_more_fields_and_new_values(real_data):
    path = real_data.parent / "cases/files/ragged-years.tsv"
    data = load_task(Task(train=str(path), text=["6", "7"], label="5"), DataSource(None))
    assert sum(map(len, data.splits.values())) == 40
    assert noted(data, "10 rows with too many fields")


def test_a_class_keeps_its_spelling(tmp_path):
    rows = [f"text {number},{label}" for number, label in enumerate(["1.10", "main", "old"] * 10)]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows]))
    data = load_task(Task(train=str(tmp_path / "train.csv")), DataSource(None))
    assert list(data.classes) == ["1.10", "main", "old"]
