"""Read the logs of lm-evaluation-harness.

One call writes `results_<date>.json`, and with `--log_samples` a `samples_<task>_<date>.jsonl` beside it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from harness.data.readers.text import text_file
from harness.errors import InputError
from harness.formats.documents import json_mapping, starts_with
from harness.formats.evaluations import TEXT_LENGTH, ExamplesByMetric, LoggedEvaluation, LoggedExample

DATE = re.compile(r"\d{4}-\d\d-\d\dT[\d.-]+$")
START = re.compile(r'\s*\{\s*"results"\s*:\s*\{')
SETTINGS = ("limit", "gen_kwargs", "random_seed", "numpy_seed", "torch_seed", "fewshot_seed")
"""The entries of `config` that bear on the scores. The others, such as the batch size, are about speed."""
PROMPT_SETTINGS = ("system_instruction", "fewshot_as_multiturn", "chat_template_sha")
NO_METRICS = ("alias", "name", "sample_len", "samples", "sample_count")


def is_log(path: Path) -> bool:
    """Whether a file is a results file of lm-eval. The content decides, since `--output_path` can give any name."""
    if path.suffix != ".json" or not starts_with(path, START):
        return False
    try:
        return {"versions", "config"} <= json_mapping(path).keys()
    except InputError:
        return bool(DATE.search(path.stem))  # It is a log, and reading it will name the damage.


def find_logs(paths: Iterable[Path]) -> list[Path]:
    """The results files among these files, by name."""
    return sorted(filter(is_log, paths))


def read_log(path: Path) -> list[LoggedEvaluation]:
    """Read a results file: an evaluation for each task, and for each group of tasks that has figures.

    A metric is named as the tool's table names it: `acc`, or with a filter `exact_match,strict-match`.
    """
    log = json_mapping(path)
    groups = {name for name, members in log.get("group_subtasks", {}).items() if members}
    evaluations = []
    for task, figures in log["results"].items():
        metrics = _metrics(figures)
        if not metrics:
            continue
        higher = log.get("higher_is_better", {}).get(task) or {}
        stated = {name: higher.get(name.partition(",")[0]) for name in metrics}
        evaluations.append(
            LoggedEvaluation(
                path,
                task,
                settings=_settings(log, task),
                metrics=metrics,
                read_examples=partial(_examples, samples_file(path, task)),
                lower_is_better={name: not flag for name, flag in stated.items() if flag is not None},
                is_group=task in groups or task in log.get("groups", {}),
            )
        )
    return evaluations


def samples_file(results: Path, task: str) -> Path:
    """The path of a task's samples file, beside the results file `results`. The samples file may not exist."""
    date = DATE.search(results.stem)
    return results.with_name(f"samples_{task}_{date[0] if date else ''}.jsonl")


def _metrics(figures: Mapping[str, Any]) -> dict[str, float]:
    return {
        key.removesuffix(",none"): float(value)
        for key, value in figures.items()
        if isinstance(value, int | float) and key not in NO_METRICS and "_stderr" not in key
    }


def _settings(log: Mapping[str, Any], task: str) -> dict[str, Any]:
    config = log["config"]
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(pair.partition("=")[::2] for pair in arguments.split(",") if pair)
    model = log.get("model_name") or arguments.get("pretrained") or arguments.get("model")
    others = {f"model_args.{key}": value for key, value in arguments.items() if value != model}
    return {
        "model": model or config.get("model"),
        "num_fewshot": log.get("n-shot", {}).get(task, config.get("num_fewshot")),
        **others,
        **{key: config.get(key) for key in SETTINGS},
        **{key: log.get(key) for key in PROMPT_SETTINGS},
    }


def _examples(path: Path) -> ExamplesByMetric:
    """Read a samples file. It has a line for each example and filter."""
    from harness.data.readers.records import json_lines

    if not path.is_file():
        return {}
    found = defaultdict(list)
    for _, sample in json_lines(text_file(path, "utf-8")[0].lines(), path):
        suffix = f",{sample.get('filter', 'none')}".removesuffix(",none")
        text = _question(sample.get("doc"))
        # Older versions do not list a sample's metrics. `LoggedEvaluation.examples` keeps those that were reported.
        for name in sample.get("metrics", sample):
            if isinstance(sample.get(name), int | float):
                example = LoggedExample(str(sample["doc_id"]), float(sample[name]), text=text)
                found[name + suffix].append(example)
    return dict(found)


def _question(document: object) -> str:
    """The text to show for an example: the longest text in the example's `doc`.

    Unlike the prompt, that text is the same under every template, and holds no few-shot examples.
    """
    if isinstance(document, dict):
        texts = [value for value in document.values() if isinstance(value, str)]
        if texts:
            return max(texts, key=len)[:TEXT_LENGTH]
    return json.dumps(document, ensure_ascii=False)[:TEXT_LENGTH]
