"""The files of a report, built in memory."""

from dataclasses import dataclass

from analysis.findings import RESULT_COLUMNS, Findings
from analysis.page import render_page
from analysis.tables.build import build_tables
from analysis.tables.latex import to_latex
from analysis.tables.plain import csv_text, records_csv, to_markdown
from analysis.tables.search import point_records
from analysis.tables.table import Table
from harness.records import StudyRecord


@dataclass(frozen=True)
class Contents:
    files: dict[str, bytes]
    tables: list[Table]
    best_yaml: str


def build_contents(study: StudyRecord, figures: bool) -> Contents:
    findings, manifest = Findings(study), study.manifest
    tables = build_tables(findings)
    source = {"profile": manifest.profile, "data_source": manifest.data_source}
    texts = {}
    for table in tables:
        texts[f"{table.name}.md"] = to_markdown(table)
        texts[f"{table.name}.tex"] = to_latex(table, manifest.name)
        texts[f"{table.name}.csv"] = records_csv(
            table.records(), {"complete": not table.incomplete, **source}
        )
    texts["results.csv"] = csv_text(RESULT_COLUMNS, findings.results())
    if search := findings.search:
        texts["search.csv"] = records_csv(point_records(search), source)
        texts |= {"best.yaml": search.best_yaml} if search.best else {}
    pictures = []
    if figures:
        from analysis.figures.gallery import draw_all

        pictures = draw_all(findings)
    texts["index.html"] = render_page(findings, tables, pictures)
    files = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    return Contents(files, tables, texts.get("best.yaml", ""))
