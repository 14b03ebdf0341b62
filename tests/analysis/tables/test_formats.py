import csv
import html
import os
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from analysis.settings import show_value
from analysis.tables.latex import escape_latex
from analysis.writing import write_report
from tests.analysis.factory import AWKWARD, study
from tests.support import pdflatex, program


def test_latex_compiles_alone(awkward_report, tmp_path):
    assert "Overfull" not in pdflatex(tmp_path, (awkward_report.folder / "table.tex").read_text("ascii"))


def test_latex_compiles_inside_a_paper(awkward_report, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in awkward_report.files if path.suffix == ".tex"]
    inputs = "".join(rf"\input{{{os.path.relpath(path, tmp_path)}}}" for path in paths)
    everything = escape_latex(" ".join(map(chr, [*range(0x500), *range(0x1E00, 0x2200), 0xFB01, 0x1F600])))
    body = rf"{inputs} {everything} \typeout{{reached the end}}"
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    assert "reached the end" in pdflatex(tmp_path, paper)


def test_latex_keeps_what_it_can_of_other_alphabets():
    assert escape_latex("é λ=1 中 a--b") == r"\'{e} $\lambda$=1 {[}U+4E2D{]} a-{}-b"


def test_the_page_renders_in_chromium_with_text_as_text(awkward_report, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [program("chromium", "chromium-browser"), *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command.append((awkward_report.folder / "index.html").as_uri())
    page = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert f"<h1>{html.escape(AWKWARD, quote=False)}</h1>" in page
    assert f"<p>{html.escape(AWKWARD, quote=False)} " in page
    assert not re.search(r"<(script|i)>", re.sub(r'alt="[^"]*"', "", page))


def test_the_page_needs_no_other_file_and_its_links_work(awkward_report):
    folder = awkward_report.folder
    page = (folder / "index.html").read_text("utf-8")
    sources = re.findall(r'src="([^"]{22})', page)
    assert sources == ["data:image/png;base64,"] * len(list(folder.glob("*.png")))
    for link in re.findall(r'<a href="([^"]+)"', page):
        assert f'id="{link[1:]}"' in page if link.startswith("#") else (folder / link).is_file()


def test_settings_read_like_a_study_file():
    value = {"lr": 1e-5, "tasks": ["sst", True], "limit": {"dev": None}, "metric": None}
    assert show_value(value) == "{lr: 1e-5, tasks: [sst, true]}"


def test_markdown_shows_names_as_written(awkward_report):
    text = (awkward_report.folder / "table.md").read_text("utf-8")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    names = re.findall(r"<tr>\n<td[^>]*>([^<]*)", page)
    assert list(map(html.unescape, names)) == ["[base]", AWKWARD, "_collapsed", "*broken"]
    assert text in awkward_report.markdown


def test_csv_holds_no_formula_but_keeps_negative_numbers(awkward_report):
    with (awkward_report.folder / "table.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows[1]["arm"] == rows[1]["data_source"] == f"'{AWKWARD}"
    assert f"'{AWKWARD}_accuracy" in rows[0]
    assert float(rows[2]["difference"]) < 0
    assert (rows[0]["profile"], rows[0]["complete"]) == ("demo", "False")


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_terminal_cuts_nothing(awkward_report, shown, width):
    text = shown(awkward_report, width)
    assert max(len(line.rstrip()) for line in text.splitlines() if not line.startswith("Report:")) <= width
    assert "\x1b" not in text
    for row in awkward_report.tables[0].rows:
        assert all(word in text for word in row[0].text.split())
        assert all(f"{cell.text} {cell.detail}".strip() in text for cell in row[1:])


def test_a_terminal_that_knows_only_ascii(awkward_report, shown):
    assert "+/-" in shown(awkward_report, encoding="ascii")


def test_a_usual_table_takes_one_line_for_each_arm_at_120_columns(tmp_path, shown):
    text = shown(write_report(study(), tmp_path, figures=False), 120)
    (line,) = (line for line in text.splitlines() if line.startswith("good"))
    assert line.count("±") == 4
    assert line.endswith("better")
    assert "Profile: demo. Data: synthetic sentences." in text
