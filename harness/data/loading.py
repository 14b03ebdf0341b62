"""A task's settings to its examples: load, cap, limit, add the extra data, and check for overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from harness.data.catalog.datasets import CATALOG, MERGED, SENTIMENTS
from harness.data.catalog.loading import TOP_SCORE, load_dataset
from harness.data.columns import Wanted
from harness.data.examples import Examples, count_overlap, join, sample, split_off_dev
from harness.data.reading import DETECT, read_file
from harness.data.source import Caps, DataSource, TaskData
from harness.data.task import FileFormat, Task
from harness.data.user_files import load_user_files
from harness.errors import InputError
from harness.wording import count, first_few, quote

NO_CAPS: Caps = MappingProxyType({})
FEW_DEV_ROWS = 10


def load_task(task: Task, source: DataSource, caps: Caps = NO_CAPS) -> TaskData:
    """`caps[data set, or "own"][split]` is the most rows to use, or the number to generate."""
    name = task.dataset or "own"
    sizes = _sizes(caps, name)
    data = _from_catalog(name, source, sizes, task.dev_fraction) if task.dataset else load_user_files(task)
    sampled = {
        split: sample(examples, sizes.get(split), name, split) for split, examples in data.splits.items()
    }
    splits = {split: examples.first(getattr(task.limit, split)) for split, examples in sampled.items()}
    warnings = [
        f"{task.dataset or data.source}: limit.{split} takes the first {len(examples):,} rows, whose labels are "
        "unlike the rest. The file seems sorted: shuffle it, or remove the limit."
        for split, examples in splits.items()
        if _is_skewed(examples.labels, sampled[split].labels, bool(data.classes))
    ]
    data = replace(data, splits=splits)
    if "dev" in splits and "dev" not in sizes:
        warnings += _rare_class_notes(task.dataset or data.source, data)
    for extra in task.extra:
        _check_extra(task, data, extra)
        data = _with_extra(data, extra, source, _sizes(caps, extra))
    if task.extra and not task.dataset:
        data = replace(data, source=f"{data.source} + {source.label}")
    return replace(
        data, notes=(*data.notes, *warnings, *_overlap_notes(task.dataset or data.source, data.splits))
    )


def read_unlabelled(
    path: Path, *, pairs: bool, text: Sequence[str] | None = None, format: FileFormat = DETECT
) -> Examples:
    """Every row of a file, to be predicted. Any labels are ignored."""
    reading = read_file(path, Wanted(tuple(text) if text else None, texts=1 + pairs, labels="ignore"), format)
    return reading.examples(np.full(len(reading.lines), np.nan), keep_all=True)[0]


def _sizes(caps: Caps, name: str) -> Mapping[str, int]:
    return caps.get(name) or caps.get(MERGED.get(name, name), {})


def _pooled(name: str, source: DataSource, sizes: Mapping[str, int]) -> tuple[Examples, list[str]]:
    """A data set's train and dev splits together, as training data."""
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
    entry, pairs = CATALOG[extra], data.splits["train"].pairs
    if [MERGED.get(task.dataset or "", task.dataset), *task.extra].count(extra) > 1:
        raise InputError(f"'extra' names '{extra}', which the task already trains on. Remove it.")
    if pairs != (entry.texts == 2) or len(data.classes) != (len(SENTIMENTS) if entry.classes else 0):
        fits = "single texts in five classes, like sst" if entry.classes else "pairs with a score, like sts"
        raise InputError(
            f"'extra' names '{extra}', which fits only a task of {fits}, "
            f"not '{task.dataset or data.source}'. Remove it, or give it its own task, 'dataset: {extra}'."
        )


def _with_extra(data: TaskData, name: str, source: DataSource, sizes: Mapping[str, int]) -> TaskData:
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
    """Whether some class, or quarter of the values, is far commoner or rarer among the first rows than in all."""
    first, whole = first[~np.isnan(first)], whole[~np.isnan(whole)]
    if not 0 < len(first) < len(whole):
        return False
    edges = np.unique(whole if classes else np.quantile(whole, [0.25, 0.5, 0.75]))
    seen, usual = (np.bincount(edges.searchsorted(part), minlength=len(edges) + 1) for part in (first, whole))
    expected = usual * len(first) / len(whole)
    # Both beyond chance, and by a third or more.
    return bool((np.abs(seen - expected) > np.maximum(4 * np.sqrt(expected) + 1, expected / 3)).any())


def _rare_class_notes(name: str, data: TaskData) -> list[str]:
    if not data.classes:
        return []
    rows = np.bincount(data.splits["dev"].labels.astype(int), minlength=len(data.classes))
    rare = [
        f"{count(int(size), 'row')} of {quote(label)}"
        for label, size in zip(data.classes, rows, strict=True)
        if size < min(FEW_DEV_ROWS, np.mean(rows) / 2)
    ]
    return [f"{name}: dev holds only {first_few(rare)}, too few to measure a class by."] if rare else []


def _overlap_notes(name: str, splits: Mapping[str, Examples]) -> list[str]:
    shared, rows = count_overlap(splits["train"], splits["dev"]) if "dev" in splits else (0, 0)
    if not shared:
        return []
    return [
        f"{name}: overlap of {count(shared, 'example')} between training and dev, ignoring case, "
        f"punctuation and pair order ({rows:,} of {len(splits['dev']):,} dev rows)."
    ]
