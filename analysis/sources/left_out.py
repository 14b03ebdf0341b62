"""Leave out the rows that are not finished runs, and say which arms have lost runs."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.sources.request import Request, TwoReadings
from analysis.sources.run_table import SUMMARY, RunTable, bare
from harness.errors import InputError
from harness.records import State
from harness.wording import count, first_few, quote

WORDS_BY_REASON = {
    "": "finished complete completed success successful succeeded done ok terminated converged earlystopped earlystop",
    "failed": "failed fail failure crashed crash killed error errored preempted diverged oom outofmemory nodefail",
    "timed out": "timeout timedout deadline",
    "cancelled": "cancelled canceled aborted interrupted",
    "still running": "running scheduled waiting pending queued started paused inprogress",
    "pruned": "pruned",
    "deleted": "deleted",
    "continued by a later run": "resumed",
    "empty": "empty",
    "unfinished": "unfinished incomplete",
}
STATES = {word: reason for reason, words in WORDS_BY_REASON.items() for word in words.split()}
"""For each state of a run, the reason why such a run is left out. A finished run has no reason, and is kept."""
LOST: dict[str, tuple[State, str]] = {
    "failed": ("failed", ""),
    "timed out": ("failed", "They timed out."),
    "cancelled": ("unfinished", "They were cancelled."),
    "still running": ("unfinished", ""),
    "unfinished": ("unfinished", ""),
    "empty": ("unfinished", "They logged nothing."),
    "pruned": ("pruned", ""),
}
"""The reasons for leaving a run out that count as a loss for its arm, each with the trial's state and message."""
IDENTITY = re.compile(
    r"((run|trial|job)[ _.]?)?(id|uuid)|run|(.*[ _./-])?seed|created|start.time", re.IGNORECASE
)
ROW_NUMBERS = re.compile(r"$|unnamed", re.IGNORECASE)


def drop_other_rows(table: RunTable, arms: Sequence[str], seed: str | None, request: Request) -> None:
    """Leave out the rows that are not finished runs: parent runs, unfinished runs and summaries.

    Args:
        table: The runs.
        arms: The columns that name a run's arm.
        seed: The column of seeds, or None if there is none.
        request: The user's flags.
    """
    chosen = [table.column(name, "--where") for name in request.where]
    parent_column = table.named("tags.mlflow.parentrunid")
    id_column = table.named("run_id", "run id")
    if parent_column and id_column:
        parents = set(table.rows[parent_column]) - {""}
        table.drop(table.rows[id_column].isin(parents), "with child runs")
    for column in list(table.rows):
        if column.lower() in ("lifecycle_stage", "status", "state") and column not in arms:
            _drop_unfinished(table, column, column in chosen, request.keep_unfinished)
    for column in dict.fromkeys(filter(None, (seed, table.rows.columns[0], *arms))):
        table.drop(_summary_rows(table, column, column in arms, seed), "of summaries such as the mean")


def _drop_unfinished(table: RunTable, state_column: str, is_chosen: bool, keep: bool) -> None:
    """Leave out the runs by their state. `is_chosen` says that `--where` has picked the states."""
    states = {text: _state_word(text) for text in table.rows[state_column].unique() if text}
    reasons = {text: STATES[word] for text, word in states.items() if word in STATES}
    finished = [text for text, reason in reasons.items() if not reason]
    unknown = [text for text in states if text not in reasons]
    if finished and unknown and not is_chosen and not keep:

        def flags(texts: list[str]) -> str:
            kept = [*texts, *(text for text, reason in reasons.items() if reason)]
            return shlex.join(word for text in kept for word in ("--where", f"{state_column}={text}"))

        raise TwoReadings(
            f"{table.origin}: has a run finished if its {state_column} is {first_few(map(quote, unknown))}?",
            {flags(finished): "No.", flags([*finished, *unknown]): "Yes."},
        )
    for reason in sorted(set(reasons.values()) - {""}):
        has_reason = table.rows[state_column].map(reasons) == reason
        if not keep or reason not in LOST or reason == "empty":
            table.drop(has_reason, reason)
        elif (note := f"Counted, though {reason}: {count(int(has_reason.sum()), 'run')}.") not in table.notes:
            table.notes.append(note)


def refuse_if_none_left(table: RunTable) -> None:
    """Raise an InputError if no run is left, which says how to count the unfinished ones if there are any."""
    if not table.rows.empty:
        return
    sentences = [f"{table.origin}: it holds no finished run.", *table.notes, *table.omissions]
    if table.left_out.keys() & LOST.keys() - {"empty"}:
        raise TwoReadings(" ".join(sentences), {"--keep-unfinished": "Count the runs as far as they got."})
    raise InputError(" ".join(sentences))


def refuse_pooling(table: RunTable, request: Request) -> None:
    """Raise `TwoReadings` if the runs differ in the column `table.kept_apart`, and no flag of the user's names it."""
    column = table.kept_apart
    if column is None or column in (*request.where, *request.run_columns) or table.rows[column].nunique() < 2:
        return
    sizes = table.rows[column].value_counts(sort=False)
    readings = {
        shlex.join(["--where", f"{column}={value}"]): f"Keep its {count(size, 'run')}."
        for value, size in sizes.items()
    }
    raise TwoReadings(
        f"{table.origin}: the runs are of more than one {column}.",
        readings | {f"--arm {column}": "Compare them."},
    )


def drop_other_tools(table: RunTable, score: str) -> None:
    """Leave out the runs of any tool or task that never logs the column `score`. Such runs do not count as failed."""
    if table.run_name is None:
        return
    for column in filter(table.rows.__contains__, ("tool", "params.task")):
        kinds = table.rows[column]
        with_score = kinds[table.rows[score] != ""].unique()
        for kind in kinds.unique() if len(with_score) else ():
            if kind not in with_score:
                table.drop(
                    table.rows[column] == kind, f"of {kind or 'another kind'}, which has no {bare(score)}"
                )


def _state_word(text: str) -> str:
    """A state without its decoration: `TrialState.PRUNED` is `pruned`, and Slurm's `CANCELLED by 7` is `cancelled`."""
    word = re.sub(r"^\w+\.| by .*|\s*[:(].*|\+$", "", text.lower())
    return re.sub(r"[\W_]+", "", word)


def drop_copies(table: RunTable) -> None:
    """Leave out rows that were pasted in again, and the headers that came with them.

    Equal rows are copies only if they name their run, or if the whole table repeats. Otherwise they may be ties.
    """
    named = [column for column in table.rows if not ROW_NUMBERS.match(column)]
    if not named or table.has_row_per_run:
        return
    table.drop((table.rows[named] == named).all(axis="columns"), "that repeat the header")
    rows = table.rows[named]
    is_copy = rows.duplicated()
    if not is_copy.any():
        return
    identities = [column for column in named if IDENTITY.fullmatch(bare(column))]
    if not _repeats_whole(rows):
        is_copy &= (rows[identities] != "").any(axis="columns")
    table.drop(is_copy, "that are copies of other rows")


def _repeats_whole(rows: pd.DataFrame) -> bool:
    """Whether a table is one block of several different rows, and then the same block again."""
    numbers = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
    periods = (period for period in np.flatnonzero(numbers == 0)[1:] if len(numbers) % period == 0)
    return numbers.max() >= 3 and any((numbers[period:] == numbers[:-period]).all() for period in periods)


def _summary_rows(table: RunTable, column: str, is_arm: bool, seed: str | None) -> pd.Series:
    """Mark the rows that summarise other rows, going by a word such as `mean` in one column.

    `mean` or `max` may also be a setting, such as a kind of pooling. So outside the column of seeds, the word
    marks a summary only in a row that is unlike a run: one with no seed, or one in a footer.
    """
    values = table.rows[column]
    has_word = values.isin([text for text in values.unique() if SUMMARY.fullmatch(text.rstrip(".:"))])
    if column == seed or not has_word.any():
        return has_word
    at_the_end = has_word[::-1].cummin()[::-1]
    footer = at_the_end & ~values.duplicated(keep=False)
    body = values[~footer]
    # Where another arm has a single row too, a single row at the end may well be an arm.
    if body.empty or (is_arm and not body.duplicated(keep=False).all()):
        footer &= False
    if not seed:
        return footer
    seeds = table.rows[seed]
    return (has_word & (seeds == "")) | (footer & ~seeds.isin(seeds[~has_word]))
