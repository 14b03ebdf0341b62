"""The evidence that arms were tuned alike: the table, the sentence for a paper, and the notes on tuning or its lack."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from analysis.comparisons import BETTER, WORSE, Comparison
from analysis.findings import Findings
from analysis.frames import tuning_columns, tuning_frame
from analysis.settings import show_value
from analysis.tables.cells import Filled, listing
from analysis.tables.notes import grouped, row_listing
from analysis.tables.styling import Styler
from analysis.tables.table import MISSING, Cell, Table
from analysis.tuning import TunedArm
from harness.spec.arms import short_names
from harness.spec.overrides import flatten, varied_keys
from harness.wording import count

LEARNING_RATE = re.compile(r"(^|[._-])(lr|learning[_-]?rate)$", re.IGNORECASE)


def tuning_table(findings: Findings) -> Table | None:
    """The table of each arm's budget and chosen settings. None if no arm is tuned."""
    if not findings.tuned:
        return None
    data, styler = tuning_frame(findings), Styler(findings)
    names = list(data["arm"])
    arms = [findings.tuned.get(name) for name in names]
    filled: list[Filled] = [
        (styler.column(key, title), [Cell(text=str(number)) for number in data[key]])
        for key, title in (("trials", "Points"), ("failed", "Failed"))
    ]
    titles = _setting_titles(findings)
    for key, column in tuning_columns(findings).items():
        heading = styler.column(column, titles[key], numeric=False, block="settings")
        filled.append((heading, [_setting_cell(arm, key) for arm in arms]))
    edges = [", ".join(titles[edge.key] for edge in arm.edges) if arm else "" for arm in arms]
    if any(edges):
        filled.append(styler.text_column("at_edge", "At an edge", edges))
    caption = tuning_sentence(findings)
    if findings.scale_warning:
        caption += " The values are as written, before the profile scales any."
    return styler.table(
        data,
        [styler.text_column("arm", "Arm", [findings.labels.arms[name] for name in names])],
        filled,
        name="table-tuning",
        title="Tuning",
        caption=caption,
        incomplete=is_unfinished(findings),
        row_keys=names,
        notes=list(space_notes(findings)),
    )


def _setting_titles(findings: Findings) -> dict[str, str]:
    """What to call each tuned setting, by its dotted key."""
    short = short_names(list(tuning_columns(findings)))
    return {key: findings.labels.lookup(key, name) for key, name in short.items()}


def _setting_cell(arm: TunedArm | None, key: str) -> Cell:
    if arm is None or key not in arm.info.params:
        return Cell(text=MISSING, tone="quiet")
    return Cell(text=show_value(arm.info.params[key]))


def is_unfinished(findings: Findings) -> bool:
    """Whether some tuned arm has points yet to run."""
    return any(arm.tuning.is_provisional for arm in findings.tuned.values())


def lacks_rows(findings: Findings) -> bool:
    """Whether some tuned arm has no final settings: its search is unfinished, or all its points failed."""
    return is_unfinished(findings) or any(arm.info.number is None for arm in findings.tuned.values())


def tuning_sentence(findings: Findings) -> str:
    """The words for a paper's section on method, which state the budget, the space and how the settings were chosen."""
    arms = list(findings.tuned.values())
    labels = findings.labels.arms
    subject = (
        "Each arm" if len(arms) == sum(not arm.info.members for arm in findings.arms) else "Each tuned arm"
    )
    budgets = list(grouped((count(arm.tried, "point"), labels[arm.info.name]) for arm in arms))
    budget = budgets[0][0]
    if len(budgets) > 1:
        budget = "; ".join(f"{points} for {names}" for points, names in budgets)
    apart = " separately on each data set" if findings.manifest.across else ""
    method = "a quasi-random search that narrows around its best points"
    if all(arm.is_exhaustive for arm in arms):
        method = "trying every point"
    elif all(point.info.drawn == "random" for arm in arms for point in arm.points):
        method = "a quasi-random search"
    score = findings.labels.in_sentence(findings.headlines["dev"])
    sentences = [
        f"{subject} was tuned{apart} by {method} ({budget}), over {_spaces_text(findings)}.",
        f"The point with the best {score} on {findings.split_name('dev')} was run on fresh seeds, and only those runs "
        "are reported.",
    ]
    if any(arm.kept for arm in arms):
        kept = grouped((count(arm.kept, "point"), labels[arm.info.name]) for arm in arms if arm.kept)
        sentences.append(
            f"An earlier space gave {'; '.join(f'{points} of {names}' for points, names in kept)}."
        )
    return " ".join(sentences)


def _spaces_text(findings: Findings) -> str:
    """The tuned settings with their ranges or choices, as a phrase such as "lr from 0.001 to 0.1 on a log scale".

    Settings that all tuned arms share come first. Each other setting is followed by the arms that tuned it.
    """
    titles = _setting_titles(findings)
    methods_by_entry: dict[str, dict[str, None]] = defaultdict(dict)
    arms_by_entry: dict[str, list[TunedArm]] = defaultdict(list)
    for arm in findings.tuned.values():
        for key, values in arm.tuning.space.items():
            entry = f"{titles[key]} {_values_text(values)}"
            methods_by_entry[entry][findings.labels.method(arm.info)] = None
            arms_by_entry[entry].append(arm)
    shared, own = [], []
    for entry, arms in arms_by_entry.items():
        methods = methods_by_entry[entry]
        of_those_methods = [
            arm for arm in findings.tuned.values() if findings.labels.method(arm.info) in methods
        ]
        if len(arms) == len(findings.tuned):
            shared.append(entry)
        elif len(arms) == len(of_those_methods):
            own.append(f"{entry} for {listing(methods)}")
        else:
            own.append(f"{entry} for {listing(findings.labels.arms[arm.info.name] for arm in arms)}")
    return listing([*shared, *own])


def _values_text(values: Any) -> str:
    """A range or a list of choices, as a paper would give it."""
    if isinstance(values, list):
        return f"among {{{', '.join(map(show_value, values))}}}"
    text = f"from {show_value(values['low'])} to {show_value(values['high'])}"
    if values.get("log"):
        return f"{text} on a log scale"
    if values.get("step"):
        return f"{text} in steps of {show_value(values['step'])}"
    return text


def space_notes(findings: Findings) -> Iterator[str]:
    """Warnings of a search that is unfinished, mostly fails or has no effect, and of a best point at an edge."""
    labels = findings.labels.arms
    arms = {labels[name]: arm for name, arm in findings.tuned.items()}
    for state, names in grouped((_unfinished_text(arm), label) for label, arm in arms.items()):
        yield f"The tuning of {names} is unfinished: {state}."
    for share, names in grouped((_failed_text(arm), label) for label, arm in arms.items()):
        yield (
            f"Most points failed for {names} ({share}), so few were left to tune with. "
            "To mend that, see the reasons in tuning.csv, and narrow the space."
        )
    for keys, names in grouped((", ".join(arm.ignored_keys), label) for label, arm in arms.items()):
        yield f"The script's parser passed over {keys}, so the tuning of {names} may not have reached the script."
    flat = [label for label, arm in arms.items() if arm.is_flat]
    if flat:
        yield (
            f"All points of {listing(flat)} have the same score, so the tuning chose nothing. "
            "To mend that, check that the code uses the tuned settings, or widen the space."
        )
    titles = _setting_titles(findings)
    for key in titles:
        at_edge = [(edge, label) for label, arm in arms.items() for edge in arm.edges if edge.key == key]
        ranges = ((edge.wider.as_yaml if edge.wider else "none", label) for edge, label in at_edge)
        for wider, names in grouped(ranges):
            if wider == "none":
                continue
            trials = max(arm.tried for arm in arms.values())
            yield (
                f"The best {titles[key]} of {names} lies at the edge of its range, so a better one may lie beyond. "
                f"To look there, try {key}: {wider} with trials: {trials + (trials + 1) // 2}. "
                "The points so far are kept."
            )


def _unfinished_text(arm: TunedArm) -> str:
    if not arm.tuning.is_provisional:
        return ""
    if arm.tuning.points:
        return f"the settings are the best of the first {count(arm.tuning.points, 'point')}"
    return "no settings are chosen yet"


def _failed_text(arm: TunedArm) -> str:
    return f"{arm.failed} of {arm.tried}" if 2 * arm.failed > arm.tried else ""


def tuning_notes(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The notes under a study's main table on how its arms were tuned, or were not."""
    if not findings.tuned:
        yield from _untuned_notes(findings, comparisons)
        return
    yield from space_notes(findings)
    untuned = [arm.label for arm in findings.arms if arm.name not in findings.tuned and not arm.info.members]
    if untuned:
        yield f"Not tuned: {listing(untuned)}."
    if findings.manifest.deterministic and findings.split == "dev":
        yield (
            "The settings were chosen on these very scores, which flatters the tuned arms. "
            "To avoid that, score other examples as the test split, and set report_on: test."
        )
    budgets = defaultdict(set)
    for arm in findings.tuned.values():
        if arm.tuning.points and not (arm.is_exhaustive or arm.tuning.is_provisional):
            budgets[arm.info.dataset].add(arm.tried)
    if any(len(counts) > 1 for counts in budgets.values()):
        yield "The arms were tuned with different numbers of points, which favours those with more."


def _untuned_notes(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A note where a verdict may come from settings that suit one arm, and not from the methods."""
    if findings.search and comparisons:
        yield (
            "These arms were not tuned: the search's settings are used by none of them. "
            "To compare each arm at its best settings, use 'tune' in the place of 'search'."
        )
        return
    decided = [found for found in comparisons if found.verdict in (BETTER, WORSE)]
    recipes = [arm.info.recipe for found in decided for arm in found.contrast.arms if arm.info.recipe]
    if not recipes:
        return
    rates = {key: value for key, value in flatten(recipes[0]).items() if LEARNING_RATE.search(key)}
    if rates and rates.keys().isdisjoint(varied_keys(recipes)):
        key, value = next(iter(rates.items()))
        yield (
            f"The arms were not tuned: they share {key} {show_value(value)}, and a verdict holds for these settings. "
            "To compare each arm at its best settings, add 'tune' to the study."
        )


def open_row_notes(comparisons: Sequence[Comparison], split: str) -> Iterator[str]:
    """Yield notes that name the largest source of noise in each undecided comparison of tuned arms."""
    for source, names in grouped((_noise_text(found, split), found.arm.label) for found in comparisons):
        yield f"The largest source of uncertainty for {names} is {source}."


def _noise_text(comparison: Comparison, split: str) -> str:
    if comparison.open_by == "seeds" and comparison.seeds_needed == math.inf:
        return "the noise of the seeds, though more seeds alone would give no verdict"
    sources = {
        "search": "the search's luck",
        "seeds": "the noise of the seeds",
        "examples": f"the noise of the {split} examples",
    }
    return sources.get(comparison.open_by or "", "")


def points_advice(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[tuple[str, str]]:
    """A sentence and a command that add points, if the search's luck keeps some row open."""
    names = [found.arm.label for found in comparisons if found.open_by == "search"]
    if not names or is_unfinished(findings) or not findings.manifest.seeds:
        return
    arms = findings.tuned.values()
    if all(arm.is_exhaustive for arm in arms):
        return
    most = 2 * max(max(arm.tried, arm.tuning.max_trials or 0) for arm in arms)
    flag = shlex.join(["--set", f"tune.max_trials={most}"])
    command = re.sub(r" --set tune\.max_trials=\d+", "", findings.manifest.command)
    yield f"To decide {row_listing(names)}, add points:", f"{command} {flag}"
