"""Write one task's model as a folder, and check that the folder predicts the same as the harness."""

import shutil
from pathlib import Path

import numpy as np

from harness.data.examples import make_examples
from harness.errors import HarnessError, InputError
from harness.trainers.bert.export import classes
from harness.trainers.bert.export.card import Exported, model_card
from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.heads import Head
from harness.trainers.bert.model.source import ensure_tokenizer
from harness.trainers.bert.prediction import Member, TrainedArm
from harness.trainers.bert.tokens import load_tokenizer, tokenise
from harness.trainers.bert.training.evaluation import predict

SERVING_FILE = Path(__file__).with_name("serving.py")
TOLERANCE = 1e-4
"""The error allowed in a probability, or in a value as a share of the largest value."""
CHECKED_ROWS = 24
AWKWARD_TEXTS = ("Is [SEP] or </s> Text? Naïve café, 東京!", "far too long " * 200)


def write_model(arm: TrainedArm, task: str, folder: Path) -> Exported:
    """Export an arm's model for one task: for `transformers` if possible, else for `sentence-transformers`.

    Args:
        arm: The trained arm, which must not be an ensemble.
        task: The task whose head is exported.
        folder: Where to write the model. A scratch folder, `encoder`, may be written beside it.

    Returns:
        How to read the exported model's outputs.
    """
    if arm.info.members:
        members = ", ".join(f"'{member}'" for member in arm.info.members)
        raise InputError(f"'{arm.info.name}' is an ensemble. Export its members one by one: {members}.")
    (member,) = arm.members
    trial = member.trial
    setup = trial.tasks[task]
    if setup.head.encoding == "bi":
        raise InputError(
            f"tasks.{task} has 'encoding: bi', and no standard class joins two texts' vectors in a linear layer. "
            "Single texts and the encodings 'cross' and 'cosine' can be exported."
        )
    model = member.model.cpu()
    base = classes.base_model(model, trial.encoder)
    tokenizer = classes.tokenizer_of(trial.encoder, member.ledger.tokenizers, setup.max_length)
    labels = _labels(task, setup)
    regression = not setup.info.classes
    cosine = head = classifier = None
    if setup.head.encoding == "cosine":
        cosine = _cosine_line(model.head(task))
    else:
        head = classes.head_matrix(model, task)
        classifier = classes.classifier(base, trial.pooling, head, labels, regression)
    exported = Exported(
        library="sentence-transformers",
        labels=labels,
        regression=regression,
        pairs=setup.pairs,
        cosine=cosine,
    )
    if classifier is not None:
        classifier.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        candidate = exported.model_copy(update={"library": "transformers"})
        gap = _gap(candidate, member, task, folder)
        if gap <= TOLERANCE:
            return _with_card(candidate, arm, task, gap, folder)
        shutil.rmtree(folder)
    classes.save_sentence_model(base, tokenizer, trial.pooling, head, folder)
    gap = _gap(exported, member, task, folder)
    if not gap <= TOLERANCE:  # NaN fails too.
        raise HarnessError(
            f"The exported model's outputs differ from the harness's by {gap:.1e}, so it was not kept. "
            "python -m harness.predict still applies the arm."
        )
    return _with_card(exported, arm, task, gap, folder)


def _labels(task: str, setup: TaskSetup) -> tuple[str, ...]:
    """A distinct name for each output: the class names, else the data's labels, or for regression the task."""
    names = setup.info.classes
    if len(set(names)) < len(names):
        names = setup.values
    return names or (task,)


def _cosine_line(head: Head) -> tuple[float, float]:
    """The slope and offset that turn a cosine into a logit, or a rectified one into a value."""
    if head.shape.label_range:
        low, high = head.shape.label_range
        return high - low, low
    return head.shape.gain * head.weight.item(), head.shape.gain * head.bias.item()


def _with_card(exported: Exported, arm: TrainedArm, task: str, gap: float, folder: Path) -> Exported:
    """Finish a folder: write the model card, and let others read the weights. Returns `exported`."""
    (folder / "README.md").write_text(model_card(exported, arm, task, gap), "utf-8")
    # safetensors writes for the owner alone.
    for path in folder.rglob("*.safetensors"):
        path.chmod(folder.stat().st_mode & 0o666)
    return exported


def _gap(exported: Exported, member: Member, task: str, folder: Path) -> float:
    """Write a folder's `head.json`, and return how far the folder's outputs are from the harness's in fp32.

    The outputs are compared on some stored examples and some awkward texts.
    """
    from harness.trainers.bert.export.serving import Predictor

    (folder / "head.json").write_text(exported.model_dump_json(indent=1, exclude_none=True), "utf-8")
    trial = member.trial
    names = ["text_a", "text_b"] if exported.pairs else ["text_a"]
    stored = member.ledger.read_predictions(member.key, ["task", *names])
    rows = stored[stored["task"] == task].head(CHECKED_ROWS)
    columns = [[*rows[name], *AWKWARD_TEXTS] for name in names]
    size = len(columns[0])
    examples = make_examples(list(map(str, range(size))), columns, np.zeros(size))
    tokens = tokenise(examples, load_tokenizer(ensure_tokenizer(trial.encoder, member.ledger.tokenizers)))
    values, probabilities = predict(member.model, task, tokens, trial.tasks[task].max_length)
    expected = values[:, None] if probabilities is None else probabilities
    largest_error = np.abs(Predictor(str(folder)).scores(columns) - expected).max()
    return float(largest_error / max(np.abs(expected).max(), 1))
