"""The page's tables and figures. All come from the reports' own code, apart from the figure of the claims."""

from collections.abc import Iterator, Mapping

import pandas as pd

from analysis.figures.agreement import agreement_figures
from analysis.figures.confusion import confusion_figures
from analysis.figures.forest import draw_margin, forest_panel
from analysis.figures.learning import learning_figures
from analysis.figures.picture import Picture
from analysis.figures.search import search_figures
from analysis.figures.tuning import tuning_figures
from analysis.findings import Findings
from analysis.frames import Row, records
from analysis.tables.arms import arms_table
from analysis.tables.plain import to_markdown
from analysis.tables.published import published_table
from analysis.tables.search import settings_table, top_points_table
from analysis.tables.table import MISSING, Cell, Column
from analysis.tables.tuning import tuning_table
from benchmarks.results.claims import CLAIMS
from benchmarks.results.measured import Measured
from harness.records import Repeat

PAPERS = {"unbertlievable": "P1", "mastering-minbert": "P2"}


def _published_score(row: Row) -> str:
    score = f"{row['published_score_recomputed']:.3f}"
    return f"{score} (test)" if row.get("split") == "test" else score


def study_table(findings: Findings) -> str:
    """A study's main table in Markdown, with the paper's score beside each row that has one."""
    if search := findings.search:
        return "\n".join(to_markdown(table(findings, search)) for table in (top_points_table, settings_table))
    table = arms_table(findings, "dev").model_copy(update={"advice": []})
    if tuning := tuning_table(findings):
        return "\n".join(map(to_markdown, (table, tuning)))
    published = published_table(findings)
    if published is None:
        return to_markdown(table)
    printed = records(published.data)
    scores = {row["arm"]: _published_score(row) for row in reversed(printed)}
    beside = [Cell(text=scores.get(arm.name, MISSING)) for arm in findings.arms]
    changes = {
        "title": f"{PAPERS[str(printed[0]['paper'])]} Table {printed[0]['table']}: {table.title}",
        "columns": [*table.columns, Column(title="Paper")],
        "rows": [[*row, cell] for row, cell in zip(table.rows, beside, strict=True)],
    }
    return to_markdown(table.model_copy(update=changes))


def claims_figure(studies: Mapping[str, Measured]) -> Picture:
    """A forest plot of every comparison that bears on a claim."""
    rows = [
        (claim, item.arm, found)
        for claim in CLAIMS
        for item, found in zip(claim.evidence, claim.comparisons(studies), strict=True)
    ]
    data = pd.DataFrame(found.model_dump() for *_, found in rows)
    data["by_seed"] = [{Repeat(seed): gap for seed, gap in gaps.items()} for gaps in data["by_seed"]]
    canvas = forest_panel(
        "The comparisons behind the papers' claims",
        "Profile: claims. The band is the margin.",
        "Difference in dev score, with its corrected interval",
        data.rename(columns={"low": "difference_low", "high": "difference_high"}),
        [f"{claim.text}\n{arm} vs {found.versus}" for claim, arm, found in rows],
        (3.6, 0.42 * len(rows)),
    )
    draw_margin(canvas.panels[0], max(study.margin for study in studies.values()))
    return canvas.finish("claims", "", "")


def study_figures(name: str, findings: Findings) -> Iterator[Picture]:
    """A study's figures that have a counterpart in the papers."""
    if name == "encoding":
        yield next(confusion_figures(findings, findings.arms, "sst", "sst"))
    elif name == "regularization":
        hybrid = [arm for arm in findings.arms if arm.name.startswith("hybrid")]
        yield next(picture for picture in learning_figures(findings, hybrid) if picture.name == "gap")
    elif name == "ensembles":
        yield next(agreement_figures(findings, findings.arms))
    elif findings.tuned:
        yield from (picture for picture in tuning_figures(findings) if picture.name == "tuning-settings")
    elif findings.search:
        yield next(search_figures(findings.search, findings.source))
