"""A study's page: one HTML file that needs no other file, and no network."""

from base64 import b64encode
from collections.abc import Iterator, Sequence

from analysis.error_analysis import changed_examples
from analysis.figures.picture import MOST_ARMS, Picture
from analysis.findings import Findings
from analysis.frames import points_frame, records
from analysis.measures import parse_key, task_label
from analysis.page.markup import render
from analysis.settings import recipe_of, show_value
from analysis.tables.table import Table
from harness.records import Repeat
from harness.spec.document import to_yaml

SECTIONS = {
    "differences": "Differences",
    "tuning": "Tuning",
    "search": "Search",
    "learning": "Learning",
    "errors": "Errors",
    "agreement": "Agreement",
}


def render_page(findings: Findings, tables: Sequence[Table], pictures: Sequence[Picture]) -> str:
    """The HTML of a study's page, with the tables and with the figures embedded."""
    search = findings.search
    sections = {key: [picture for picture in pictures if picture.section == key] for key in SECTIONS}
    unpictured, points = [], []
    if pictures:
        unpictured = [arm.label for arm in findings.pictured[MOST_ARMS:]]
    if search:
        points = records(points_frame(search))
    return render(
        "study.html.j2",
        manifest=findings.manifest,
        tables=tables,
        sections=[(key, SECTIONS[key], found) for key, found in sections.items() if found],
        unpictured=unpictured,
        arms=findings.arms if findings.holds.setup else [],
        has_folds=findings.has_folds,
        labels=findings.labels.arms,
        changes=changed_examples(findings),
        search=search,
        is_tuned=bool(findings.tuned),
        points=points,
        trials=findings.study.trials,
        data=list(dict.fromkeys(_data_rows(findings))),
        origins=list(_origin_rows(findings)),
        hardware=sorted({result.hardware for arm in findings.pictured for result in arm.results} - {""}),
        packages=[f"{name} {' and '.join(versions)}" for name, versions in findings.package_versions.items()],
        recipe_yaml=lambda arm: to_yaml(recipe_of(arm)),
        embed=lambda png: b64encode(png).decode(),
        show=show_value,
    )


def _origin_rows(findings: Findings) -> Iterator[tuple[str, Repeat, str, str, str]]:
    """For each number that a user's code gave: the arm, repeat, metric, value, and line or file of origin."""
    for arm in findings.pictured:
        for repeat, run in arm.runs.items():
            if run.result is None:
                continue
            for key, origin in run.result.origins.items():
                if key not in run.metrics:
                    continue
                split, measure = parse_key(key, arm.tasks)
                if measure == findings.headlines["dev"] and split == "dev":
                    split = findings.split_name(split)
                value = run.metrics[key]
                shown = "undefined" if value is None else f"{value:.8g}"
                yield arm.label, repeat, f"{measure.label} ({split})", shown, origin


def _data_rows(findings: Findings) -> Iterator[tuple[str, str, str, str]]:
    """For each arm's tasks: the name, the source, the numbers of examples and the content hashes."""
    for arm in findings.pictured:
        for name, task in arm.tasks.items():
            if task.source or task.rows:
                rows = ", ".join(f"{count:,} {split}" for split, count in task.rows.items())
                hashes = ", ".join(f"{split} {digest[:10]}" for split, digest in task.hashes.items())
                yield task_label(name), task.source, rows, hashes
