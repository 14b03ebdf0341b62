"""Write a trial's predictions, one row for each example. Every reported metric is recomputed from these rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.files import atomic
from harness.formats.example_scores import ExampleScores
from harness.metrics import Array

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("split", "task", "id", "text_a", "text_b")),
        ("label", pa.float64()),
        ("prediction", pa.float64()),
        ("probabilities", pa.list_(pa.float32())),
    ]
)


def prediction_table(
    split: str, task: str, examples: pa.Table, values: Array, probabilities: Array | None
) -> pa.Table:
    """The predictions for one split of one task, as a table with the columns of `SCHEMA`.

    Args:
        split: The split's name, such as `dev`.
        task: The task's name.
        examples: The examples, with any of the columns `id`, `text_a`, `text_b` and `label`. A missing column is null.
        values: For each example, the index of the predicted class, or the predicted value.
        probabilities: One row for each example and one column for each class. None if there are no probabilities.
    """
    rows = len(examples)
    columns = {name: examples[name] for name in examples.column_names}
    columns |= {
        "split": pa.repeat(split, rows),
        "task": pa.repeat(task, rows),
        "prediction": pa.array(values),
    }
    if probabilities is not None:
        flat = pa.array(np.asarray(probabilities, np.float32).ravel())
        columns["probabilities"] = pa.FixedSizeListArray.from_arrays(flat, probabilities.shape[1])
    return pa.table(
        [columns.get(field.name, pa.nulls(rows)).cast(field.type) for field in SCHEMA], SCHEMA.names
    )


def scores_table(split: str, task: str, examples: ExampleScores) -> pa.Table:
    """A run's scores by example, as the predictions of a task of the kind `scores`, with a column `cluster`."""
    rows = len(examples.ids)
    columns = {"id": pa.array(examples.ids), "label": pa.repeat(0.0, rows)}
    if examples.texts is not None:
        columns["text_a"] = pa.array(examples.texts)
    clusters = pa.nulls(rows) if examples.clusters is None else pa.array(examples.clusters)
    table = prediction_table(split, task, pa.table(columns), examples.scores, None)
    return table.append_column("cluster", clusters.cast(pa.string()))


def write_predictions(path: Path, tables: list[pa.Table]) -> None:
    """Write tables from `prediction_table` to one Parquet file, atomically."""
    with atomic(path) as temporary:
        pq.write_table(pa.concat_tables(tables), temporary, compression="zstd")
