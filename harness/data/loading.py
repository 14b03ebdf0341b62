"""Turn a task's settings into examples: load, cap, limit, add the extra data, and check for overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from harness.data.catalog.datasets import CATALOG, MERGED, SENTIMENTS
from harness.data.catalog.loading import TOP_SCORE, load_dataset
from harness.data.columns import Wanted
from harness.data.examples import Examples, Fold, count_overlap, join, sample, split_by_fold, split_off_dev
from harness.data.reading import DETECT, read_file
from harness.data.source import Caps, DataSource, TaskData
from harness.data.task import FileFormat, Task
from harness.data.user_files import load_user_files
from harness.errors import InputError
from harness.wording import count, first_few, quote

NO_CAPS: Caps = MappingProxyType({})
FEW_DEV_ROWS = 10


def load_task(task: Task, source: DataSource, caps: Caps = NO_CAPS, fold: Fold | None = None) -> TaskData:
    """Load a task's splits from the catalog or from the user's files.

    Args:
        task: The task's settings.
        source: Where catalog data comes from.
        caps: `caps[data set][split]` is the most rows to use or, for synthetic data, the number to generate.
            The user's files go by the name `own`.
        fold: In cross-validation, the fold of the train and dev rows together that becomes dev.

    Example:
        >>> caps = {"sst": {"train": 20, "dev": 10}}
        >>> data = load_task(Task(dataset="sst"), DataSource(None, synthetic=True), caps)
        >>> data.kind, len(data.splits["train"])
        ('classification', 20)
    """
    dataset = task.dataset or "own"
    sizes = _sizes(caps, dataset)
    data = _from_catalog(dataset, source, sizes, task.dev_fraction) if task.dataset else load_user_files(task)
    name = task.dataset or data.source
    if fold:
        data = _on_fold(data, fold, name)
    splits, warnings = {}, []
    for split, examples in data.splits.items():
        capped = sample(examples, sizes.get(split), dataset, split)
        splits[split] = limited = capped.first(getattr(task.limit, split))
        if _is_skewed(limited.labels, capped.labels, bool(data.classes)):
            warnings.append(
                f"{name}: limit.{split} takes the first {len(limited):,} rows, whose labels are "
                "unlike the rest. The file seems sorted: shuffle it, or remove the limit."
            )
    data = replace(data, splits=splits)
    if "dev" in splits and "dev" not in sizes and not fold:
        warnings += _rare_class_notes(name, data)
    for extra in task.extra:
        _check_extra(task, data, extra)
        data = _with_extra(data, extra, source, _sizes(caps, extra))
    if task.extra and not task.dataset:
        data = replace(data, source=f"{data.source} + {source.label}")
    warnings += _overlap_notes(task.dataset or data.source, data.splits)
    return replace(data, notes=(*data.notes, *warnings))


def _on_fold(data: TaskData, fold: Fold, name: str) -> TaskData:
    """Pool a task's train and dev rows, and split them anew by a fold. Any test split stays as it is."""
    parts = {split: data.splits[split] for split in ("train", "dev") if split in data.splits}
    pooled = join(list(parts.values()))
    if len(pooled.table["id"].unique()) < len(pooled):
        pooled = join([examples.with_id_prefix(split) for split, examples in parts.items()])
    notes = [note for note in data.notes if "with no dev file" not in note]
    notes.append(f"{name}: its {len(pooled):,} train and dev rows are split into {fold.folds} folds.")
    return replace(data, splits=data.splits | split_by_fold(pooled, fold, name), notes=tuple(notes))


def read_unlabelled(
    path: Path, *, pairs: bool, text: Sequence[str] | None = None, format: FileFormat = DETECT
) -> Examples:
    """Read every row of a file that is to be predicted. Any labels are ignored.

    Args:
        path: The file.
        pairs: Whether the task reads pairs of texts.
        text: The text columns, or None to infer them.
        format: What the user said about the file's format.
    """
    wanted = Wanted(tuple(text) if text else None, texts=1 + pairs, labels="ignore")
    reading = read_file(path, wanted, format)
    examples, _ = reading.examples(np.full(len(reading.lines), np.nan), keep_all=True)
    return examples


def _sizes(caps: Caps, name: str) -> Mapping[str, int]:
    """Return a data set's caps by split. A merged data set with no caps, such as `cfimdb_all`, takes `cfimdb`'s."""
    return caps.get(name) or caps.get(MERGED.get(name, name), {})


def _pooled(name: str, source: DataSource, sizes: Mapping[str, int]) -> tuple[Examples, list[str]]:
    """Load a data set's train and dev splits as one set of training examples, with notes for the user."""
    splits, notes = load_dataset(name, source, sizes)
    if source.synthetic or "dev" not in splits:
        return splits["train"], notes
    return join([splits[split].with_id_prefix(split) for split in ("train", "dev")]), notes


def _from_catalog(name: str, source: DataSource, sizes: Mapping[str, int], dev_fraction: float) -> TaskData:
    entry = CATALOG[MERGED.get(name, name)]
    if name in MERGED:
        train, notes = _pooled(MERGED[name], source, sizes)
        splits = {"train": train}
    else:
        splits, notes = load_dataset(name, source, sizes)
        if "dev" not in splits:
            splits |= split_off_dev(splits["train"], dev_fraction, name, classes=bool(entry.classes))
            notes.append(f"{name}: with no dev file, set aside {count(len(splits['dev']), 'row')} as dev.")
    return TaskData(
        kind="classification" if entry.classes else "regression",
        classes=entry.classes,
        values=entry.values,
        label_range=None if entry.classes else (0.0, TOP_SCORE),
        splits=splits,
        max_length=entry.max_length,
        source=source.label,
        notes=tuple(notes),
    )


def _check_extra(task: Task, data: TaskData, extra: str) -> None:
    """Raise an InputError if the data set `extra` cannot be added to the task's training data.

    That is so if the task already trains on `extra`, or if the two differ in their number of texts or of classes.
    """
    entry = CATALOG[extra]
    own_dataset = MERGED.get(task.dataset or "", task.dataset)
    if [own_dataset, *task.extra].count(extra) > 1:
        raise InputError(f"'extra' names '{extra}', which the task already trains on. Remove it.")
    if entry.classes:
        classes, fits = len(SENTIMENTS), "single texts in five classes, like sst"
    else:
        classes, fits = 0, "pairs with a score, like sts"
    if data.splits["train"].pairs != (entry.texts == 2) or len(data.classes) != classes:
        raise InputError(
            f"'extra' names '{extra}', which fits only a task of {fits}, "
            f"not '{task.dataset or data.source}'. Remove it, or give it its own task, 'dataset: {extra}'."
        )


def _with_extra(data: TaskData, name: str, source: DataSource, sizes: Mapping[str, int]) -> TaskData:
    """Add a catalog data set to a task's training split, with the labels moved onto the task's scale."""
    entry = CATALOG[name]
    examples, notes = _pooled(name, source, sizes)
    examples = sample(examples, sizes.get("train"), name, "extra").with_id_prefix(name)
    if data.label_range:
        low, high = data.label_range
        labels = low + examples.labels * ((high - low) / TOP_SCORE)
    else:
        labels = np.array(entry.as_extra, dtype=np.float64)[examples.labels.astype(int)]
    if data.classes not in ((), SENTIMENTS):
        notes.append(
            f"{name}: merged with '{data.classes[0]}' as the worst rating and '{data.classes[-1]}' the best."
        )
    return replace(
        data,
        splits={**data.splits, "train": join([data.splits["train"], examples.with_labels(labels)])},
        max_length=data.max_length or entry.max_length,
        notes=(*data.notes, *notes),
    )


def _is_skewed(first: NDArray[np.float64], whole: NDArray[np.float64], classes: bool) -> bool:
    """Whether the labels of a split's first rows (`first`) are distributed very unlike all its labels (`whole`).

    If `classes` is true, the count of each class is compared. Otherwise the count in each quartile is compared.
    """
    first = first[~np.isnan(first)]
    whole = whole[~np.isnan(whole)]
    if not 0 < len(first) < len(whole):
        return False
    edges = np.unique(whole if classes else np.quantile(whole, [0.25, 0.5, 0.75]))

    def histogram(labels: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.bincount(edges.searchsorted(labels), minlength=len(edges) + 1)

    expected = histogram(whole) * len(first) / len(whole)
    # A count must be off by more than chance explains, and by more than a third.
    tolerance = np.maximum(4 * np.sqrt(expected) + 1, expected / 3)
    return bool((np.abs(histogram(first) - expected) > tolerance).any())


def _rare_class_notes(name: str, data: TaskData) -> list[str]:
    """Warn of the classes that have too few dev rows to be measured, and far fewer than the average class."""
    if not data.classes:
        return []
    rows = np.bincount(data.splits["dev"].labels.astype(int), minlength=len(data.classes))
    rare = [
        f"{count(int(size), 'row')} of {quote(label)}"
        for label, size in zip(data.classes, rows, strict=True)
        if size < min(FEW_DEV_ROWS, np.mean(rows) / 2)
    ]
    if not rare:
        return []
    return [f"{name}: dev holds only {first_few(rare)}, too few to measure a class by."]


def _overlap_notes(name: str, splits: Mapping[str, Examples]) -> list[str]:
    if "dev" not in splits:
        return []
    shared, rows = count_overlap(splits["train"], splits["dev"])
    if not shared:
        return []
    return [
        f"{name}: overlap of {count(shared, 'example')} between training and dev, ignoring case, "
        f"punctuation and pair order ({rows:,} of {len(splits['dev']):,} dev rows)."
    ]
