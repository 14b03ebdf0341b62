"""The page's tables and figures. All but the claims' are the reports' own."""

from collections.abc import Iterator, Mapping

from analysis.figures.agreement import agreement_figures
from analysis.figures.confusion import confusion_figures
from analysis.figures.forest import forest_panel
from analysis.figures.learning import learning_figures
from analysis.figures.picture import Picture
from analysis.figures.search import search_figures
from analysis.findings import Findings
from analysis.frames import differences_frame, records
from analysis.measures import TOTAL
from analysis.tables.arms import arms_table
from analysis.tables.plain import to_markdown
from analysis.tables.published import published_table
from analysis.tables.search import settings_table, top_points_table
from analysis.tables.table import MISSING, Cell, Column
from benchmarks.results.claims import CLAIMS

PAPERS = {"unbertlievable": "P1", "mastering-minbert": "P2"}


def study_table(findings: Findings) -> str:
    """A study's main table in Markdown, with the paper's score beside each row that has one."""
    if search := findings.search:
        return "\n".join(to_markdown(table(findings, search)) for table in (top_points_table, settings_table))
    table = arms_table(findings, "dev").model_copy(update={"advice": []})
    if (published := published_table(findings)) is None:
        return to_markdown(table)
    printed = records(published.data)
    scores = {
        row[
            "arm"
        ]: f"{row['published_score_recomputed']:.3f}{'' if row.get('split', 'dev') == 'dev' else ' (test)'}"
        for row in reversed(printed)
    }
    beside = [Cell(text=scores.get(arm.name, MISSING)) for arm in findings.arms]
    changes = {
        "title": f"{PAPERS[str(printed[0]['paper'])]} Table {printed[0]['table']}: {table.title}",
        "columns": [*table.columns, Column(title="Paper")],
        "rows": [[*row, cell] for row, cell in zip(table.rows, beside, strict=True)],
    }
    return to_markdown(table.model_copy(update=changes))


def claims_figure(studies: Mapping[str, Findings]) -> Picture:
    rows = [(claim, found) for claim in CLAIMS for found in claim.comparisons(studies)]
    names = [f"{claim.text}:  {found.arm.name} vs {found.reference.name}" for claim, found in rows]
    data = differences_frame(found for _, found in rows)
    data = data[data["measure"] == TOTAL]
    canvas = forest_panel(
        "The comparisons behind the papers' claims",
        studies["encoding"].source,
        "Difference in dev score, with its 95% interval",
        data,
        names,
        (3.6, 0.25 * len(rows)),
    )
    return canvas.finish("claims", "", "")


def figures(studies: Mapping[str, Findings]) -> Iterator[Picture]:
    """The claims, and the figures that the papers have."""
    encoding, smart, ensembles, tuned = (
        studies[name] for name in ("encoding", "regularization", "ensembles", "bestbert")
    )
    assert tuned.search
    yield claims_figure(studies)
    yield next(confusion_figures(encoding, encoding.arms, "sst", "sst"))
    hybrid = [arm for arm in smart.arms if arm.name.startswith("hybrid")]
    yield next(picture for picture in learning_figures(smart, hybrid) if picture.name == "gap")
    yield next(agreement_figures(ensembles, ensembles.arms))
    yield next(search_figures(tuned.search, tuned.source))
