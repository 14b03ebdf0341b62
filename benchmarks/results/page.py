"""Fill the page's template from the recorded results. Every result on the page comes from those records."""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from analysis.tables.cells import listing
from benchmarks.results.bert_base import BERT_BASE, Scored, best_published
from benchmarks.results.claims import CANNOT_TELL, CLAIM_STUDIES, CLAIMS
from benchmarks.results.measured import Measured
from harness.spec.profiles import load_profile

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "recorded"
"""Tables as the reports give them, and the numbers of the claims and of the BERT-base run."""
PAGE = HERE.parents[1] / "docs" / "results.md"
QUICK = (
    *("headline", "encoding", "pretraining", "cfimdb", "smart", "hyperparameters"),
    *("optimizers", "schedules", "regularization", "datasets", "ensembles", "bestbert"),
)
PROFILES = (
    dict.fromkeys((*CLAIM_STUDIES, "p1-tuned"), "claims")
    | dict.fromkeys(QUICK, "quick")
    | dict.fromkeys(("shortening", BERT_BASE), "full")
)
"""The profile that each of the page's studies runs with, by study name."""
TABLES = [name for name in PROFILES if name != BERT_BASE]


def read_measured() -> dict[str, Measured]:
    return {
        name: Measured.model_validate_json((RECORDED / f"{name}.json").read_bytes()) for name in CLAIM_STUDIES
    }


def _examples(rows: Mapping[str, int]) -> str:
    return listing(f"{count:,} {task.upper()}" for task, count in rows.items()) + " examples"


def render() -> str:
    templates = Environment(
        loader=FileSystemLoader(HERE), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {
        "examples": _examples,
        "plain": "{:.3f}".format,
        "signed": "{:+.4f}".format,
        "minutes": lambda seconds: f"{seconds / 60:.0f}",
    }
    studies = read_measured()
    return templates.get_template("page.md.j2").render(
        claims=CLAIMS,
        decided=sum(claim.conclude(studies) != CANNOT_TELL for claim in CLAIMS),
        studies=studies,
        tables={name: (RECORDED / f"{name}.md").read_text(encoding="utf-8").strip() for name in TABLES},
        base=Scored.model_validate_json((RECORDED / f"{BERT_BASE}.json").read_bytes()),
        published=best_published(),
        profile=load_profile,
    )
