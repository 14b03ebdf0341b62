"""Decide which tables a study gets, and build all the files of its report in memory."""

import time
from dataclasses import dataclass

from analysis.findings import Findings
from analysis.frames import points_frame, results_frame
from analysis.page.study import render_page
from analysis.tables.arms import arms_table, task_differences_table
from analysis.tables.latex import to_latex
from analysis.tables.plain import to_csv, to_markdown
from analysis.tables.published import published_table
from analysis.tables.search import settings_table, top_points_table
from analysis.tables.table import Table
from harness.records import StudyRecord


@dataclass(frozen=True)
class Contents:
    files: dict[str, bytes]
    tables: list[Table]
    best_yaml: str
    has_all_figures: bool


def build_tables(findings: Findings) -> list[Table]:
    """The main table comes first, and carries the study's own notes."""
    tables: list[Table | None] = []
    if findings.arms or not findings.search:
        tables.append(arms_table(findings, "dev"))
        if findings.measures(findings.arms, "test"):
            tables.append(arms_table(findings, "test"))
        tables += [task_differences_table(findings), published_table(findings)]
    if search := findings.search:
        tables.append(top_points_table(findings, search))
        tables.append(settings_table(findings, search) if search.top else None)
    main, *others = filter(None, tables)
    return [main.model_copy(update={"notes": [*main.notes, *findings.manifest.notes]}), *others]


def build_contents(study: StudyRecord, figures: bool, deadline: float) -> Contents:
    findings, manifest = Findings(study), study.manifest
    tables = build_tables(findings)
    source = {"profile": manifest.profile, "data_source": manifest.data_source}
    texts = {}
    for table in tables:
        texts[f"{table.name}.md"] = to_markdown(table)
        texts[f"{table.name}.tex"] = to_latex(table, manifest.name)
        texts[f"{table.name}.csv"] = to_csv(table.data, complete=not table.incomplete, **source)
    texts["results.csv"] = to_csv(results_frame(findings))
    if search := findings.search:
        texts["search.csv"] = to_csv(points_frame(search), **source)
        texts |= {"best.yaml": search.best_yaml} if search.best else {}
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
