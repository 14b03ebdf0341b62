import pytest

from harness.data.loading import load_task
from harness.data.source import DataSource
from harness.data.summary import summarise
from harness.data.task import FileFormat, Task

SENTENCES = ["sentence1", "sentence2"]


@pytest.mark.parametrize(
    ("name", "rows", "skipped", "text", "label", "classes"),
    [
        ("glue-stsb-dev.tsv", 1500, 0, SENTENCES, "score", []),
        ("glue-mrpc-dev.tsv", 408, 0, ["#1 String", "#2 String"], "Quality", list("01")),
        ("quora-2024-layout.csv", 300, 0, SENTENCES, "is_duplicate", list("01")),
        ("kaggle-quora.csv", 30, 0, ["question1", "question2"], "is_duplicate", list("01")),
        ("setfit-sst5-dev.jsonl", 1101, 0, ["text"], "label", ["very negative", "negative"]),
        ("fasttext-sst5-dev.txt", 1101, 0, ["text"], "label", list("12")),
        ("snli-original.jsonl", 199, 1, SENTENCES, "gold_label", ["contradiction", "entailment"]),
        ("hub-glue-schema.parquet", 872, 0, ["sentence"], "label", ["negative", "positive"]),
        ("ag-news.csv", 2000, 0, ["Title", "Description"], "Class Index", list("12")),
    ],
)
def test_other_layouts_read_with_no_flags(real_data, name, rows, skipped, text, label, classes):
    summary = summarise(str(real_data.parent / "formats" / name), None, None, None, FileFormat())
    assert [summary[key] for key in ("rows", "skipped", "text_columns", "label_column")] == [
        rows,
        skipped,
        text,
        label,
    ]
    assert list(summary["labels"] or ())[:2] == classes


@pytest.mark.parametrize(
    ("name", "sizes", "note"),
    [
        ("sst", {"train": 8544, "dev": 1101, "test": 2210}, ""),
        ("qqp", {"train": 78813, "dev": 20212}, "skipped 2 rows with no label (line 2577, 14222)"),
        ("sts", {"train": 6040, "dev": 863, "test": 1725}, "overlap of 17 examples"),
        ("cfimdb", {"train": 1707, "dev": 245}, ""),
        ("nli", {"train": 9824 + 9815, "dev": 9842}, "stand in"),
        ("sick", {"train": 4500, "dev": 500}, ""),
        ("amazon", {"train": 171, "dev": 19}, "190 reviews after balancing"),
    ],
)
def test_the_catalog(real_data, name, sizes, note):
    data = load_task(Task(dataset=name), DataSource(real_data))
    assert {split: len(examples) for split, examples in data.splits.items()} == sizes
    assert note in " ".join(data.notes)
    for examples in data.splits.values():
        assert len(examples.table["id"].unique()) == len(examples)
