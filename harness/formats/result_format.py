"""The interface of a kind of result file.

To add a kind, write a module in this package that defines a `ResultFormat`, and list it in
`result_files.FORMATS`. A script's trial then finds such files, keeps them as evidence, follows their curves while
the script runs, and is scored from them.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from harness.formats.names import split_of
from harness.formats.records import SeriesCollector, record_of
from harness.formats.series import Series


class ResultFormat(NamedTuple):
    """A kind of file in which scripts leave results. `docs/architecture.md` has a whole format as an example."""

    endings: tuple[str, ...]
    """How the names of such files end, as in `.ini` or `progress.txt`. The longest ending that fits decides."""
    read: Callable[[Path, str], list[Series]]
    """`read(path, name)` gives a file's series, of the kind `file` and with `name` as their source.

    `name` is the file's name as the user knows it, and `path` may be a copy under another name. The file may be
    half written. Raise `ValueError` or `InputError` if it cannot be read.
    """
    read_added: Callable[[Path, str, Path], list[Series]] | None = None
    """`read_added(path, name, before)` gives only what a run added to the file, of which `before` is an older copy.

    This is optional. The default leaves out the points of `before`, if the file's series still start with them.
    """


def series_of_rows(rows: Iterable[Mapping[str, Any]], name: str, decimal_comma: bool = False) -> list[Series]:
    """Turn a file's rows into one series for each column of numbers.

    Args:
        rows: Mappings, oldest first. Numbers may be texts. A column such as `epoch` or `step` is the others' clock.
        name: The file's name. In `test_results.csv`, a column that names no split belongs to the test split.
        decimal_comma: Whether a comma in a number is the decimal mark.

    Example:
        >>> (series,) = series_of_rows([{"step": 10, "acc": "0.5"}, {"step": 20, "acc": "0.75"}], "test.ini")
        >>> series.name, series.split, [(point.step, point.value) for point in series.points]
        ('acc', 'test', [(10.0, 0.5), (20.0, 0.75)])
    """
    split = split_of(Path(name).stem)
    if split == "train":  # A file such as `train_log.csv` is named after the run, and not after a split.
        split = ""
    collector = SeriesCollector(name, "file", split)
    for place, row in enumerate(rows, 1):
        collector.add(record_of(row, decimal_comma), place)
    return collector.series
