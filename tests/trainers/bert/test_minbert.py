import numpy as np
import pytest
import torch
import transformers

from harness.data.examples import make_examples
from harness.data.loading import load_task
from harness.data.source import DataSource
from harness.data.task import Task
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.minbert import from_hugging_face
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.packing import pack
from harness.trainers.bert.model.resolve import resolve_encoder
from harness.trainers.bert.model.source import tokenizer_path
from harness.trainers.bert.tokens import load_tokenizer, tokenise
from tests.support import TINY

FIRST = ["A short one.", "Qu'est-ce que c'est? " * 30, "It 's a lovely film with lovely performances .", "ok"]
SECOND = ["And a longer reply to it, with commas.", "Rien.", "A lovely film. " * 40, "fine"]


def compare(name, tmp_path, first, second, pooling="cls", shape=None, max_length=96):
    """Our outputs and gradients beside those of transformers, with dropout off."""
    source = resolve_encoder(name, tmp_path)
    texts = [first] if second is None else [first, second]
    examples = make_examples([str(row) for row in range(len(first))], texts, [0.0] * len(first))
    split = tokenise(examples, load_tokenizer(tokenizer_path(source, tmp_path)))
    sequences = split.sequences(np.arange(len(first)), max_length, apart=False)
    ours = MultiTaskModel(source, pooling, {}, seed=0)
    table = ours.words.full.clone().requires_grad_()
    pooled = ours.encode(table, pack(sequences, grouped=ours.encoder.packs, shape=shape), Masks())

    theirs = transformers.AutoModel.from_pretrained(source.folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder)
    inputs = tokenizer(*texts, padding=True, truncation=True, max_length=max_length, return_tensors="pt")
    real = inputs["attention_mask"].bool()
    assert inputs["input_ids"][real].tolist() == sequences.tokens.tolist()
    output = theirs(**inputs)
    if pooling == "mean":
        expected = (output.last_hidden_state * real[..., None]).sum(1) / real.sum(1, keepdim=True)
    else:
        expected = output.pooler_output if source.pooler else output.last_hidden_state[:, 0]
    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=0)

    direction = torch.randn(pooled.shape, generator=torch.Generator().manual_seed(0)) / len(pooled)
    (pooled * direction).sum().backward()
    (expected * direction).sum().backward()
    reference = {name: item.grad for name, item in theirs.named_parameters() if item.grad is not None}
    torch.testing.assert_close(table.grad, theirs.get_input_embeddings().weight.grad, atol=1e-4, rtol=1e-4)
    if source.is_bert:
        reference = from_hugging_face(reference.items())
        assert {name for name, _ in ours.encoder.named_parameters()} == reference.keys() - {"words"}
        for name, parameter in ours.encoder.named_parameters():
            torch.testing.assert_close(parameter.grad, reference[name], atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("dataset", ["sst", "qqp", "sts", "cfimdb"])
def test_matches_transformers_on_real_sentences_and_pairs(dataset, real_data, tmp_path):
    table = (
        load_task(Task(dataset=dataset), DataSource(real_data)).splits["dev"].table.slice(0, 16).to_pydict()
    )
    compare(TINY, tmp_path, table["text_a"], table.get("text_b"), max_length=256)


@pytest.mark.parametrize("second", [None, SECOND])
@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("shape", [None, (384, 128)])
def test_matches_transformers_with_truncation_pooling_and_filler(tmp_path, second, pooling, shape):
    compare(TINY, tmp_path, FIRST, second, pooling, shape)


@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"])
def test_other_encoders_meet_the_same_contract(name, tmp_path):
    compare(name, tmp_path, FIRST, SECOND, max_length=24)


def test_sequences_of_very_different_lengths_are_attended_apart(tmp_path):
    source = resolve_encoder(TINY, tmp_path)
    examples = make_examples(list("abcd"), [FIRST], [0.0] * 4)
    split = tokenise(examples, load_tokenizer(tokenizer_path(source, tmp_path)))
    assert len(pack(split.sequences(np.arange(4), 512, apart=False)).groups) == 2


def test_dropout_keeps_the_mean_and_replays_only_when_asked():
    ones = torch.ones(200_000)
    for repeat in (False, True):
        masks = Masks(0.1, 0.0, np.random.default_rng(0), repeat)
        first = masks.drop(ones, 0.1)
        masks.rewind()
        assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
        assert first.mean().item() == pytest.approx(1, abs=0.003)
        assert torch.equal(first, masks.drop(ones, 0.1)) == repeat
