"""Load a catalog data set from a folder or from the Hub, or generate the data set's synthetic twin."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.data.catalog import synthetic
from harness.data.catalog.datasets import CATALOG, CatalogEntry, Layout
from harness.data.catalog.reviews import FILTERS, read_reviews
from harness.data.columns import Wanted
from harness.data.examples import Examples, join, sample
from harness.data.hub import HubFile
from harness.data.labels import class_key
from harness.data.reading import Reading, read_file
from harness.data.source import DataSource
from harness.errors import HarnessError, InputError
from harness.wording import first_few, quote

TOP_SCORE = 5.0
Splits = dict[str, Examples]


def load_dataset(name: str, source: DataSource, sizes: Mapping[str, int]) -> tuple[Splits, list[str]]:
    """Load a data set of the catalog.

    Args:
        name: The data set's name in the catalog.
        source: Where the data comes from.
        sizes: How many rows to generate, by split. Ignored for real data.

    Returns:
        The examples by split, and notes for the user.
    """
    if source.synthetic:
        return synthetic.generate(name, sizes), []
    entry = CATALOG[name]
    layout = _local_layout(name, source.folder) if source.folder else entry.hub
    splits, notes = {}, []
    if layout.note:
        notes.append(f"{name}: {layout.note}")
    for split, files in layout.splits.items():
        parts = []
        for file in files:
            found = _find(file, source.folder)
            if not found:
                continue
            examples, file_notes = _read(name, found, split)
            if len(files) > 1:
                # Each file numbers its rows from the start, so ids would repeat.
                examples = examples.with_id_prefix(_corpus(found))
            parts.append(examples)
            notes += file_notes
        if parts:
            splits[split] = sample(join(parts), layout.rows.get(split), name, split, "stand-in")
    rows = len(splits["train"])
    papers_rows = entry.papers_rows.get("train", 0)
    if rows < papers_rows and not layout.note:
        notes.append(f"{name}: the files hold {rows:,} training rows; the papers had {papers_rows:,}.")
    return splits, notes


def hub_serves_data() -> bool:
    """Whether SST, QQP and STS are in the Hub's local cache, or can be fetched."""
    files = [
        file for name in ("sst", "qqp", "sts") for part in CATALOG[name].hub.splits.values() for file in part
    ]
    # One file of each repository is enough to ask about.
    missing = {file.repo: file for file in files if isinstance(file, HubFile) and not file.cached()}
    try:
        for file in missing.values():
            file.probe()
    except HarnessError:
        return False
    return True


def _corpus(file: Path | HubFile) -> str:
    """Name the corpus that a file belongs to, such as `snli` or `mnli`."""
    if isinstance(file, Path):
        return file.parent.name
    if file.name.startswith("mnli"):
        return "mnli"
    return file.repo.partition("/")[2]


def _find(file: str | HubFile, folder: Path | None) -> Path | HubFile | None:
    """A data set's file in the data folder, or None if the file is absent. A Hub file is returned unchecked."""
    if isinstance(file, HubFile):
        return file
    assert folder is not None
    paths = (folder / (name + suffix) for name in file.split("|") for suffix in ("", ".gz"))
    return next((path for path in paths if path.exists()), None)


def _local_layout(name: str, folder: Path) -> Layout:
    """Return the data set's first layout whose train and dev files are all in the folder."""
    for layout in CATALOG[name].local:
        needed = [file for split, files in layout.splits.items() if split != "test" for file in files]
        missing = [str(file).replace("|", " or ") for file in needed if not _find(file, folder)]
        if not missing:
            return layout
    raise InputError(
        f"The data set '{name}' needs {' and '.join(missing)}, not found in {folder}. "
        "Add what is missing, name another folder with --data, or use --profile demo for synthetic data. "
        "The Hub is used only when there is no data folder, because its splits differ."
    )


def _read(name: str, file: Path | HubFile, split: str) -> tuple[Examples, list[str]]:
    """Read one file of a catalog data set. Return the examples, and notes for the user."""
    if name in FILTERS:
        return read_reviews(name, file)
    entry = CATALOG[name]
    is_test = split == "test"
    path = file.download() if isinstance(file, HubFile) else file
    try:
        reading = read_file(path, Wanted(texts=entry.texts, labels="if_named"))
    except InputError as error:
        raise InputError(
            f"{error} (Keys on how to read a file go with 'train', in place of 'dataset'.)"
        ) from None
    if reading.label_column is None and not is_test:
        raise InputError(
            f"{path} has no label column among {first_few(map(quote, reading.all_columns))}. Call it 'label'."
        )
    labels = _labels(entry, reading)
    # A test split without labels keeps every row, to be predicted. One with labels, like SNLI's, is scored.
    return reading.examples(labels, keep_all=is_test and bool(np.isnan(labels).all()))


def _labels(entry: CatalogEntry, reading: Reading) -> NDArray[np.float64]:
    """Return each row's class index, or score on the scale from 0 to 5. A row with no label gets NaN."""
    labels = reading.labels
    # A file may give a class by index or by name.
    class_indices = {
        key: index for index, name in enumerate(entry.classes) for key in (str(index), class_key(name, None))
    }

    def value(code: int) -> float | None:
        number = labels.numbers[code]
        if number == -1:  # The Hub's mark for no label.
            return None
        if entry.classes:
            if labels.key(code) in class_indices:
                return class_indices[labels.key(code)]
            expected = f"one of {first_few(entry.values)}"
        else:
            if number is not None and entry.lowest <= number <= TOP_SCORE:
                return (number - entry.lowest) * (TOP_SCORE / (TOP_SCORE - entry.lowest))
            expected = f"from {entry.lowest} to {TOP_SCORE:g}"
        raise InputError(
            f"{reading.locate(labels.first_row(code))}: the label {quote(labels.spellings[code])} should be "
            f"{expected}. Correct it, or name the file as 'train' in place of 'dataset'."
        )

    return labels.per_row(value)
