"""HTML from templates, with everything escaped."""

from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

GENERATOR = '<meta name="generator" content="ablation-harness">'


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("analysis.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["link"] = lambda name: quote(name, safe="")
    return environment


def render(template: str, **values: object) -> str:
    """Fill a template from `templates/` with these values."""
    return _environment().get_template(template).render(generator=GENERATOR, **values) + "\n"
