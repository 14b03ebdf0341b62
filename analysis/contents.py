"""Decide which tables a study gets, and build all the files of the study's report in memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from analysis.findings import Findings
from analysis.frames import points_frame, results_frame, tuned_points_frame
from analysis.page.study import render_page
from analysis.tables.across import across_table, lists_each_dataset
from analysis.tables.arms import arms_table, task_differences_table
from analysis.tables.classes import classes_table
from analysis.tables.effects import effects_table
from analysis.tables.latex import escape_latex, to_latex
from analysis.tables.notes import unfinished
from analysis.tables.numbers import numbers_tex
from analysis.tables.plain import to_csv, to_markdown
from analysis.tables.published import published_table
from analysis.tables.search import settings_table, top_points_table
from analysis.tables.styling import with_user_texts
from analysis.tables.table import Table
from analysis.tables.tuning import tuning_sentence, tuning_table
from harness.records import StudyRecord


@dataclass(frozen=True)
class Contents:
    """A report that is built but not yet written."""

    files: dict[str, bytes]
    """Each file's content, by file name."""
    tables: list[Table]
    best_yaml: str
    """A study file with a search's best recipe. Empty without one."""
    has_all_figures: bool


def main_table(findings: Findings) -> Table:
    """The table of the named arms or, for a study that is only a search, the table of the top points."""
    if findings.search and not findings.arms:
        return top_points_table(findings, findings.search)
    return arms_table(findings, findings.split)


def build_tables(findings: Findings) -> list[Table]:
    """All of a study's tables, with the main table first."""
    search = findings.search
    tables: list[Table | None] = [main_table(findings)]
    if findings.arms or not search:
        other_split = "dev" if findings.split == "test" else "test"
        if findings.measures(findings.arms, other_split):
            tables.append(arms_table(findings, other_split))
        if findings.across:
            tables.append(across_table(findings, findings.across))
        tables += [
            tuning_table(findings),
            effects_table(findings, findings.shown_effects),
            task_differences_table(findings),
            published_table(findings),
        ]
    if search and findings.arms:
        tables.append(top_points_table(findings, search))
    if search and search.top:
        tables.append(settings_table(findings, search))
    tables.append(classes_table(findings))
    return [table for table in tables if table]


def _with_summary_as_main(tables: list[Table], findings: Findings) -> list[Table]:
    """Show the summary over data sets as the main table. Only the main CSV file keeps a row for each arm."""
    main, *others = tables
    summary = next(table for table in tables if table.name == "table-across")
    notes = [*unfinished(findings.study.trials, findings), *summary.notes]
    stand_in = summary.model_copy(
        update={"name": main.name, "title": main.title, "data": main.data, "notes": notes}
    )
    others = [
        table.model_copy(
            update={"printed": table.printed and table.name in ("table-effects", "table-tuning")}
        )
        for table in others
    ]
    return [stand_in, *others]


def _for_people(tables: list[Table], findings: Findings) -> list[Table]:
    """The tables as a reader sees them: summed up if there are many data sets, and with the user's own texts."""
    if findings.across and not lists_each_dataset(findings.across):
        tables = _with_summary_as_main(tables, findings)
    return with_user_texts(tables, findings)


def constant_columns(table: Table, findings: Findings) -> dict[str, object]:
    """The columns that end every row of a table's CSV file, each with its one value."""
    return {"complete": not table.incomplete, **_source_columns(findings)}


def _source_columns(findings: Findings) -> dict[str, object]:
    return {"profile": findings.manifest.profile, "data_source": findings.manifest.data_source}


def _with_test_copy(tables: list[Table], findings: Findings) -> list[Table]:
    """Add a copy of a main table of test results, since test results are always to be found in `table-test`."""
    if findings.split == "dev" or not findings.arms:
        return tables
    main = tables[0]
    label = f"{main.label}-test" if main.label else ""
    return [*tables, main.model_copy(update={"name": "table-test", "label": label})]


def build_contents(
    study: StudyRecord, figures: bool, deadline: float, show: Callable[[list[Table]], None] | None = None
) -> Contents:
    """Build every file of a study's report.

    Args:
        study: The study's record.
        figures: Whether to draw the figures.
        deadline: The `time.monotonic()` after which no figure is begun.
        show: Gets the tables before anything else is built.
    """
    findings, manifest = Findings(study), study.manifest
    full_tables = build_tables(findings)
    tables = _for_people(full_tables, findings)
    if show:
        show(tables)
    with_macros = _with_test_copy(full_tables, findings)
    if findings.arms and findings.shown_effects is not findings.effects:
        # A factor's effect has a macro for either direction: `dropout` and `without-dropout`.
        with_macros = [*with_macros, *filter(None, [effects_table(findings, findings.effects)])]
    texts = {"numbers.tex": numbers_tex(with_macros, manifest.name)}
    for table in _with_test_copy(tables, findings):
        texts[f"{table.name}.md"] = to_markdown(table)
        texts[f"{table.name}.tex"] = to_latex(table, manifest.name)
        texts[f"{table.name}.csv"] = to_csv(table.data, **constant_columns(table, findings))
    texts["results.csv"] = to_csv(results_frame(findings))
    if findings.tuned:
        texts["tuning.csv"] = to_csv(tuned_points_frame(findings), **_source_columns(findings))
        texts["tuning.tex"] = escape_latex(tuning_sentence(findings)) + "\n"
    if search := findings.search:
        texts["search.csv"] = to_csv(points_frame(search), **_source_columns(findings))
        if search.best:
            texts["best.yaml"] = search.best_yaml

    pictures = []
    if figures and time.monotonic() < deadline:
        from analysis.figures.gallery import draw_all

        pictures = draw_all(findings, deadline)
    all_drawn = figures and time.monotonic() < deadline
    texts["index.html"] = render_page(findings, tables, pictures)

    files = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    return Contents(files, tables, texts.get("best.yaml", ""), all_drawn)
