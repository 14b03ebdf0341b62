import csv
from dataclasses import replace

import yaml

from analysis.findings import Findings
from analysis.frames import records
from analysis.writing import write_report
from tests.analysis.factory import no_predictions, search_study, stopped, study_of, trial


def test_the_best_recipe_is_chosen_on_fresh_seeds(tmp_path, shown):
    record = search_study()
    report, search = write_report(record, tmp_path, figures=False), Findings(record).search
    runner_up = search.ranked[1]
    best = (report.folder / "best.yaml").read_text()
    assert yaml.safe_load(best) == {"seeds": 3, "recipe": runner_up.info.recipe}
    first, second, _ = records(report.tables[0].data)
    assert (first["arm"], first["search"], first["verdict"]) == (
        runner_up.info.name,
        runner_up.value,
        "chosen",
    )
    assert first["fresh"] > first["search"] > 0
    assert second["verdict"] == "worse"
    assert not report.tables[0].incomplete
    text = shown(report, 80)
    assert best in text
    assert f"python -m harness.study {report.folder / 'best.yaml'} --profile demo --data 'my data'" in text


def test_without_fresh_seeds_the_search_decides_and_the_report_warns(tmp_path):
    record = search_study(confirmed=0)
    report = write_report(record, tmp_path, figures=False)
    lowest = min((t for t in record.trials if t.result), key=lambda t: t.result.metrics["dev/main/loss"])
    assert records(report.tables[0].data)[0]["arm"] == lowest.arm
    assert "selection flatters these figures" in report.markdown


def test_importance_finds_the_setting_that_matters():
    importance = Findings(search_study(60)).search.importance
    assert next(iter(importance)) == "lr"
    assert importance["lr"] > 0.6
    assert Findings(search_study(5)).search.importance == {}


def test_two_thousand_points_are_reported_whole(tmp_path):
    report = write_report(search_study(2000), tmp_path, figures=False)
    with (report.folder / "search.csv").open() as file:
        points = [row for row in csv.DictReader(file) if row["role"] == "point"]
    assert [int(row["number"]) for row in points] == list(range(2000))
    assert "1,714 complete, 286 pruned" in report.markdown
    assert "PED-ANOVA" in report.markdown
    assert "point 1999," in (report.folder / "results.csv").read_text()


def test_arms_beside_a_search_read_only_the_best_points_predictions(tmp_path):
    trials = [trial("base", 0), replace(trial("p0", 0, 0.1), predictions=no_predictions), trial("p1", 0, 0.9)]
    points = {f"p{n}": {"role": "point", "number": n, "params": {"batch": 8}} for n in range(2)}
    report = write_report(
        study_of(trials, points, search=search_study(1).manifest.search), tmp_path, figures=False
    )
    tables = {table.name: [row.get("arm") for row in records(table.data)] for table in report.tables}
    assert (tables["table"], tables["table-search"]) == (["base"], ["p1", "p0"])


def test_a_search_with_no_complete_point(tmp_path, shown):
    trials, points = [stopped("p0", 0, "failed", "It diverged.")], {"p0": {"role": "point", "number": 0}}
    report = write_report(study_of(trials, points, search=search_study(1).manifest.search), tmp_path)
    assert "It diverged." in shown(report)
    assert not (report.folder / "best.yaml").exists()
