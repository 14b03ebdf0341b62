"""A task's settings: where the data comes from, how texts are encoded and how predictions are scored."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from harness.errors import suggest
from harness.metrics import model_metrics
from harness.spec.settings import ONE_OR_MANY, Fraction, NonNegative, PositiveCount, Settings, Text

Dataset = Literal["sst", "qqp", "sts", "cfimdb", "cfimdb_all", "nli", "sick", "yelp", "amazon"]
Extra = Literal["cfimdb", "yelp", "amazon", "sick"]
Encoding = Literal["cross", "bi", "cosine"]
Divergence = Literal["kl", "symmetric_kl", "mse"]


def _known_metric(name: str) -> str:
    if name not in model_metrics():
        raise ValueError(f"'{name}' is no metric. {suggest(name, model_metrics())}".rstrip("."))
    return name


MetricName = Annotated[
    str, AfterValidator(_known_metric), WithJsonSchema({"type": "string", "enum": [*model_metrics()]})
]


class FileFormat(Settings):
    """How to read a file that is ambiguous. Whatever these keys leave out is detected."""

    type: Literal["csv", "json", "jsonl", "parquet", "excel", "fasttext"] | None = None
    """The file's type. `csv` covers every separator."""
    separator: str | None = None
    """The character between fields."""
    quoting: bool | None = None
    """Whether `"` encloses a field (true) or is plain text (false)."""
    charset: str | None = None
    """The text encoding, such as `utf-8` or `cp1252`."""
    header: bool | None = None
    """Whether a row names the columns. Without a header, the columns are called 1, 2, 3..."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numeric labels."""
    sheet: Text | None = None
    """The name of the Excel sheet to read."""


class Limit(Settings):
    """Use only the first rows of a split."""

    train: PositiveCount | None = None
    """How many training rows to use, before any `extra` data is added."""
    dev: PositiveCount | None = None
    """How many dev rows to use."""
    test: PositiveCount | None = None
    """How many test rows to use."""


class Task(Settings):
    """One task to train and score, on either a `dataset` from the catalog or your own `train` file."""

    dataset: Dataset | None = None
    """A data set from the catalog."""
    train: str | None = None
    """Your training file, relative to the file that names it, or `hf://datasets/OWNER/NAME/FILE`."""
    dev: str | None = None
    """Your dev file. Without one, a seeded, stratified `dev_fraction` of `train` is set aside."""
    test: str | None = None
    """Your test file, which is predicted once, and scored if the file has labels."""
    text: Annotated[tuple[Text, ...], Field(min_length=1, max_length=2), ONE_OR_MANY] | None = None
    """One text column, or two for pairs. Inferred where that is unambiguous."""
    label: Text | None = None
    """The label column. Inferred where that is unambiguous."""
    kind: Literal["classification", "regression"] | None = None
    """Whether the labels are classes or amounts. Inferred from the labels where that is unambiguous."""
    classes: dict[str, Text] | None = None
    """The name that reports show for each label. The classes keep the order given here."""
    format: FileFormat = FileFormat()
    """How to read the files."""
    dev_fraction: Annotated[Fraction, Field(gt=0)] = 0.1
    """The share of `train` set aside when there is no dev file."""
    extra: Annotated[tuple[Extra, ...], ONE_OR_MANY] = ()
    """Catalog data merged into training: `cfimdb`, `yelp` or `amazon` for SST, and `sick` for STS."""
    limit: Limit = Limit()
    """Use only the first rows of a split."""
    encoding: Encoding = "cross"
    """How the two texts of a pair are read: together (`cross`), apart and concatenated (`bi`), or apart and
    compared (`cosine`)."""
    max_length: Annotated[PositiveCount, Field(ge=8)] | None = None
    """Tokens per sequence. The default is the recipe's, or 512 for review data."""
    metric: MetricName | None = None
    """The task's metric in the total score. The default is accuracy, or Pearson for regression."""
    positive_class: Text | None = None
    """The class, by label or name, whose F1 is `f1`. With the labels 0 and 1 the default is 1. Naming one also
    adds `auc` and `f1` to the results."""
    class_weights: Literal["balanced"] | dict[str, NonNegative] | None = None
    """Multiplies each example's loss, by its label or class name. A class that is left out has weight 1.
    `balanced` gives every class the same total weight."""
    weight: NonNegative = 1.0
    """The task's weight in the total score. A task with weight 0 is trained but not counted."""
    loss_weight: NonNegative = 1.0
    """Multiplies the task's loss."""
    divergence: Divergence | None = None
    """SMART's distance between outputs. The default is KL, or MSE for regression."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.dataset is None) == (self.train is None):
            raise ValueError("give either 'dataset' (from the catalog) or 'train' (your own file)")
        if not self.dataset:
            return self
        changed = self.identity()
        for key in ("dev", "test", "text", "label", "kind", "classes", "format", "dev_fraction"):
            if key in changed:
                raise ValueError(f"'{key}' describes your own files; use it with 'train', not 'dataset'")
        return self
