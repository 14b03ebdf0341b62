"""What the names of runs say: the arm, the seed, and settings such as `lr=0.1`."""

import re
from collections.abc import Sequence

SEED = re.compile(r"(?:^|[/_, -]+)seed[_=: -]?(\d+)(?![^/_, -])", re.IGNORECASE)
SHORT_SEED = re.compile(r"(?:^|[/_,-]+)s[_=-]?(\d+)(?![^/_,-])", re.IGNORECASE)
MODEL_SIZES = {"8", "14", "16", "32", "64", "128", "256", "512"}
"""Numbers that after an `s` may be a model's size, as in `vit-s16`, and so are not by themselves taken for seeds."""
NUMBERED = re.compile(r"/(version_\d+|lightning_logs|tb|tensorboard|tb_logs)(?=/|$)| #\d+$")
"""The parts of a path that a logger adds below the folder that the user named."""
TIME = re.compile(r"[/_,-]*(?<!\d)(20\d\d-?\d\d-?\d\d[/_T-]?\d\d[_:-]?\d\d([_:-]?\d\d)?|1\d{9})(?!\d)")
SETTING = re.compile(r"([A-Za-z][\w.]*)=(-?[\d.]+(?:e-?\d+)?(?![^/_, -])|[^/,_= ]+)")


def columns_of_names(names: Sequence[str]) -> list[dict[str, str]]:
    """The columns that each of a source's runs gets from its name.

    Example:
        >>> columns_of_names(["lora_seed1", "lr=0.1_bs=8"])
        [{'arm': 'lora', 'seed': '1'}, {'arm': 'lr=0.1_bs=8', 'lr': '0.1', 'bs': '8'}]
    """
    short_seeds = {match[1] for name in names if (match := SHORT_SEED.search(name))}
    patterns = [SEED] if short_seeds <= MODEL_SIZES else [SEED, SHORT_SEED]
    found = [_columns(name, patterns) for name in names]
    paths = [columns["arm"].split("/") for columns in found]
    if len({len(path) for path in paths}) == 1 and len(paths[0]) > 1:
        for columns, path in zip(found, paths, strict=True):
            columns |= {f"level{depth}": part for depth, part in enumerate(path, 1)}
    return found


def _columns(name: str, seed_patterns: Sequence[re.Pattern[str]]) -> dict[str, str]:
    columns = {"arm": NUMBERED.sub("", name)}
    for pattern in seed_patterns:
        if seed := pattern.search(columns["arm"]):
            columns = {"arm": TIME.sub("", pattern.sub("", columns["arm"])).strip("/_,- "), "seed": seed[1]}
            break
    return columns | dict(SETTING.findall(columns["arm"]))


def distinct(names: Sequence[str]) -> list[str]:
    """Make names unique by numbering each repeat: `a`, `a` becomes `a`, `a #2`."""
    seen: dict[str, int] = {}
    numbered = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return numbered
