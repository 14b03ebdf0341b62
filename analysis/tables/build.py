"""Which tables a study gets."""

from analysis.findings import Findings
from analysis.tables.arms import results_table, task_differences_table
from analysis.tables.published import published_table
from analysis.tables.search import settings_table, top_points_table
from analysis.tables.table import Table


def build_tables(findings: Findings) -> list[Table]:
    """The main table comes first, and carries the study's own notes."""
    tables: list[Table | None] = []
    if findings.arms or not findings.search:
        tables.append(results_table(findings, "dev"))
        if findings.measures(findings.arms, "test"):
            tables.append(results_table(findings, "test"))
        tables += [task_differences_table(findings), published_table(findings)]
    if search := findings.search:
        tables.append(top_points_table(findings, search))
        tables.append(settings_table(findings, search) if search.top else None)
    main, *others = filter(None, tables)
    return [main.model_copy(update={"notes": [*main.notes, *findings.manifest.notes]}), *others]
