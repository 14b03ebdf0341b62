"""The data sets that a task can name, the files of each, and the course's format for submitted predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.data.hub import HubFile

REVIEW_TOKENS = 512
REVIEW_ROWS = 9000
SENTIMENTS = ("negative", "somewhat negative", "neutral", "somewhat positive", "positive")


@dataclass(frozen=True)
class Layout:
    """One way to make up a data set's splits from files."""

    splits: Mapping[str, tuple[str | HubFile, ...]]
    """The files of each split. A local name may list alternatives with `|`. A local test file may be absent."""
    note: str = ""
    """What to tell the user when this layout is used."""
    rows: Mapping[str, int] = field(default_factory=dict)
    """How many rows to sample, by split, when the files stand in for a smaller data set."""


@dataclass(frozen=True)
class CatalogEntry:
    """One data set of the catalog: where the files are, and what the labels mean."""

    local: tuple[Layout, ...]
    """The layouts that a data folder may have, in order of preference."""
    hub: Layout
    """The layout on the Hugging Face Hub."""
    texts: int = 1
    """How many texts an example has: 1, or 2 for pairs."""
    classes: tuple[str, ...] = ()
    """The names of the classes. Empty if the label is a similarity score from 0 to 5."""
    values: tuple[str, ...] = ()
    """Each class's label, spelled as in the files."""
    lowest: float = 0
    """The lowest score in the files."""
    papers_rows: Mapping[str, int] = field(default_factory=dict)
    """The size of each split in the papers."""
    max_length: int | None = None
    """The tokens per sequence that long texts call for. None leaves the length to the recipe."""
    as_extra: tuple[int, ...] = ()
    """For each class, the index in `SENTIMENTS` that the class gets when the data set is a task's `extra` data."""


def _course(stem: str) -> Layout:
    """Return the layout of the course's three files whose names start with `stem`."""
    splits = {"train": "train", "dev": "dev", "test": "test-student"}
    return Layout({split: (f"{stem}-{name}.csv",) for split, name in splits.items()})


def _parquet(repo: tuple[str, str], stem: str) -> HubFile:
    """Name a split's single Parquet file on the Hub. `repo` is a repository and a revision."""
    return HubFile(*repo, f"{stem}-00000-of-00001.parquet")


def _glue(task: str) -> Layout:
    # GLUE's test labels are hidden and its ids are not the course's, so that split is of no use.
    return Layout(
        {"train": (_parquet(GLUE, f"{task}/train"),), "dev": (_parquet(GLUE, f"{task}/validation"),)},
        note="these are GLUE's splits, not the course's, so scores are not comparable with the papers'.",
    )


SST5 = ("SetFit/sst5", "e51bdcd8cd3a30da231967c1a249ba59361279a3")
GLUE = ("nyu-mll/glue", "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c")
SNLI = ("stanfordnlp/snli", "cdb5c3d5eed6ead6e5a341c8e56e669bb666725b")
SICK = ("mteb/sickr-sts", "20a6d6f312dd54037fe07a32d58e5e168867909d")
IMDB = ("stanfordnlp/imdb", "main")
YELP = ("Yelp/yelp_review_full", "main")
AMAZON = ("McAuley-Lab/Amazon-Reviews-2023", "main")

SNLI_FILES = {s: f"snli/snli-{s}.csv|snli/snli_1.0_{s}.jsonl" for s in ("train", "dev", "test")}
MNLI_TRAIN = "mnli/train.jsonl|mnli/multinli_1.0_train.jsonl"
MNLI_DEV = "mnli/dev.jsonl|mnli/multinli_1.0_dev_matched.jsonl"

_CFIMDB_ROWS = {"train": 1707, "dev": 245}
_FIVE = tuple("01234")
_REVIEWS = CatalogEntry(
    local=(),
    hub=Layout({}),
    classes=SENTIMENTS,
    values=_FIVE,
    max_length=REVIEW_TOKENS,
    as_extra=(0, 1, 2, 3, 4),
)

CATALOG = {
    "sst": CatalogEntry(
        local=(_course("ids-sst"),),
        hub=Layout({split: (HubFile(*SST5, f"{split}.jsonl"),) for split in ("train", "dev", "test")}),
        classes=SENTIMENTS,
        values=_FIVE,
        papers_rows={"train": 8544, "dev": 1101, "test": 2210},
    ),
    "qqp": CatalogEntry(
        local=(_course("quora"),),
        hub=_glue("qqp"),
        texts=2,
        classes=("different", "duplicate"),
        values=("0.0", "1.0"),
        papers_rows={"train": 283_010, "dev": 40_429, "test": 80_859},
    ),
    "sts": CatalogEntry(
        local=(_course("sts"),),
        hub=_glue("stsb"),
        texts=2,
        papers_rows={"train": 6040, "dev": 863, "test": 1725},
    ),
    "cfimdb": CatalogEntry(
        local=(_course("ids-cfimdb"),),
        hub=Layout(
            {"train": (_parquet(IMDB, "plain_text/train"),), "dev": (_parquet(IMDB, "plain_text/test"),)},
            note="CFIMDB is not on the Hub, so a sample of IMDB of the same size stands in for it.",
            rows=_CFIMDB_ROWS,
        ),
        classes=("negative", "positive"),
        values=("0", "1"),
        papers_rows=_CFIMDB_ROWS,
        max_length=REVIEW_TOKENS,
        as_extra=(0, 4),
    ),
    "nli": CatalogEntry(
        local=(
            Layout(
                {
                    "train": (SNLI_FILES["train"], MNLI_TRAIN),
                    "dev": (SNLI_FILES["dev"], MNLI_DEV),
                    "test": (SNLI_FILES["test"],),
                }
            ),
            Layout(
                {"train": (SNLI_FILES["test"], MNLI_DEV), "dev": (SNLI_FILES["dev"],)},
                note="the folder does not have both snli/snli-train.csv and mnli/train.jsonl, so SNLI test "
                "and MultiNLI dev stand in as training data, and SNLI dev is scored.",
            ),
        ),
        hub=Layout(
            {
                "train": (_parquet(SNLI, "plain_text/train"), _parquet(GLUE, "mnli/train")),
                "dev": (_parquet(SNLI, "plain_text/validation"), _parquet(GLUE, "mnli/validation_matched")),
                "test": (_parquet(SNLI, "plain_text/test"),),
            }
        ),
        texts=2,
        classes=("entailment", "neutral", "contradiction"),
        values=("0", "1", "2"),
    ),
    "sick": CatalogEntry(
        local=(Layout({"train": ("sick/SICK_train.txt",), "dev": ("sick/SICK_trial.txt",)}),),
        hub=Layout({"train": (HubFile(*SICK, "test.jsonl.gz"),)}, rows={"train": 5000}),
        texts=2,
        lowest=1,
    ),
    "yelp": replace(
        _REVIEWS,
        local=(Layout({"train": ("yelp/yelp_academic_dataset_review.json|yelp/review_sample.json",)}),),
        hub=Layout({"train": (_parquet(YELP, "yelp_review_full/train"),)}),
    ),
    "amazon": replace(
        _REVIEWS,
        local=(Layout({"train": ("amazon/Movies_and_TV_5.json|amazon/Movies_and_TV.jsonl",)}),),
        hub=Layout({"train": (HubFile(*AMAZON, "raw/review_categories/Movies_and_TV.jsonl"),)}),
    ),
}
# Data sets that train on another's train and dev splits together, and have no dev split.
MERGED = {"cfimdb_all": "cfimdb"}


class Submission(NamedTuple):
    """How the course wants the predictions for one data set to be written."""

    stem: str
    """The start of the file's name."""
    heading: str
    """The name of the column of predictions."""
    number: Callable[[float], float]
    """Converts a prediction to the type that is written: `int` or `float`."""

    def file(self, split: str) -> str:
        return f"{self.stem}-{split}-output.csv"


# The course's grader expects exactly these names, including the misspelt one.
SUBMISSIONS = {
    "sst": Submission("sst", "Predicted_Sentiment", int),
    "qqp": Submission("para", "Predicted_Is_Paraphrase", float),
    "sts": Submission("sts", "Predicted_Similiary", float),
}
