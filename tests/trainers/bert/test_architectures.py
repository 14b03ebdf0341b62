"""An encoder computes what transformers computes, or is refused before training."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from harness.errors import InputError
from harness.store.ledger import Ledger
from harness.trainers.bert.model import adapter, check
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.packing import pack
from harness.trainers.bert.model.resolve import resolve_encoder
from harness.trainers.bert.training.evaluation import predict
from tests.support import make_learner, make_trial, train
from tests.trainers.bert.architectures import (
    CAUSAL,
    SIZE,
    SUPPORTED,
    build,
    few_rows,
    save_tokenizer,
    settings,
)


def learner_of(kind, tmp_path, changes=None, **config):
    folder = build(kind, tmp_path / "model", **config)
    return make_learner(tmp_path, settings(kind, folder) | (changes or {}), profile=few_rows(tmp_path))


def encoded(learner, masks, task="qqp"):
    setup, model = learner.trial.tasks[task], learner.model
    sequences = learner.data[task].sequences(np.arange(6), setup.max_length, setup.head.apart)
    return sequences, model.encode(model.words.merge(), pack(sequences, grouped=model.encoder.packs), masks)


def assert_matches_transformers(learner):
    sequences, ours = encoded(learner, Masks())
    model = transformers.AutoModel.from_pretrained(learner.trial.encoder.folder)
    for row, vector in enumerate(ours):
        one = sequences.take(np.array([row]))
        typed = getattr(model.config, "type_vocab_size", 0) > 1
        output = model(
            torch.tensor(one.tokens[None]),
            **{"token_type_ids": torch.tensor(one.types[None])} if typed else {},
        )
        expected = output.get("pooler_output", output.last_hidden_state[:, 0])
        expected = output.last_hidden_state.mean(1) if learner.trial.pooling == "mean" else expected
        torch.testing.assert_close(vector, expected[0], atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", SUPPORTED)
def test_it_matches_transformers_and_has_all_its_dropout_after_an_evaluation(kind, tmp_path):
    learner, _ = learner_of(kind, tmp_path, {"max_length": 200})

    def noisy():
        return encoded(learner, Masks(0.3, 0, np.random.default_rng(0)))[1]

    before = noisy()
    assert_matches_transformers(learner)
    predict(learner.model, "sst", learner.data["sst"], 32)
    assert torch.equal(noisy(), before)
    assert not torch.allclose(before, encoded(learner, Masks())[1], atol=1e-3)


@pytest.mark.parametrize("kind", SUPPORTED)
def test_it_trains_with_smart_pcgrad_and_lora(kind, tmp_path):
    methods = {"smart.weight": 1, "pcgrad": True, "stages.joint": {"epochs": 1, "lora": {"rank": 2}}}
    changes = settings(kind, build(kind, tmp_path / "model")) | methods
    trial, result, _ = train(tmp_path, changes, profile=few_rows(tmp_path))
    assert result.epochs[-1].curve[-1].values["smart/penalty/sst"] > 0
    first, second = (
        load_file(Ledger(tmp_path).checkpoint(key, "weights.safetensors")) for key in trial.epoch_keys
    )
    moved = [name for name in first if "heads" not in name and not torch.equal(first[name], second[name])]
    assert 2 <= len(moved) <= 4
    assert all(first[name].ndim == 2 for name in moved)


@pytest.mark.parametrize("kind", [kind for kind in SUPPORTED if kind != "albert"])
def test_frozen_layers_give_the_same_outputs_after_training(kind, tmp_path):
    learner, steps = learner_of(kind, tmp_path, {"freeze_layers": 1, "optimizer.weight_decay": 0.1})
    outputs, layers = (
        [],
        [
            m
            for name, m in learner.model.encoder.named_modules()
            if name.endswith(".0") and name.count(".0") == 1
        ],
    )
    layers[0].register_forward_hook(lambda _, __, output: outputs.append(output[0].clone()))
    before = encoded(learner, Masks())[1]
    learner.step(0, steps[0])
    assert not torch.equal(encoded(learner, Masks())[1], before)
    assert torch.equal(outputs[0], outputs[-1])


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("modernbert", True),
        ("gemma", True),
        ("qwen3", True),
        ("roberta", False),
        ("distilbert", False),
        ("bert", False),
    ],
)
def test_only_encoders_that_trained_wrongly_get_new_keys(kind, changed, tmp_path):
    assert bool(resolve_encoder(build(kind, tmp_path / "model"), tmp_path).correction) == changed


def test_a_wrong_result_in_the_store_is_trained_again_with_a_note(lab, monkeypatch):
    recipe = {"encoder": build("modernbert", lab.folder / "model"), "tasks": {"sst": {"dataset": "sst"}}}
    study = lab.write(recipe=recipe, profile=few_rows(lab.folder))
    with monkeypatch.context() as patch:
        patch.setattr(check, "_correction", lambda _: "")
        lab.run(study)
    shutil.rmtree(Ledger(lab.store).tokenizers)
    assert "dropout stayed off" in lab.run(study)
    assert lab.steps


@pytest.mark.parametrize("config", [{"shard": "8KB"}, {"type_vocab_size": 1}])
def test_a_bert_in_shards_or_with_one_token_type(tmp_path, config):
    learner, steps = learner_of("bert", tmp_path, **config)
    assert learner.model.encoder.pooler is not None
    assert_matches_transformers(learner)
    learner.step(0, steps[0])


def test_a_stray_weights_file_is_not_read(tmp_path):
    folder = build("bert", tmp_path / "model")
    weights = load_file(f"{folder}/model.safetensors")
    for name in ("model_best", "model-old"):
        save_file({key: value + 1 for key, value in weights.items()}, f"{folder}/{name}.safetensors")
    learner, _ = make_learner(tmp_path, {"encoder": folder}, profile=few_rows(tmp_path))
    assert_matches_transformers(learner)
    assert "may have been read" in learner.trial.encoder.correction


@pytest.mark.parametrize(
    ("kind", "config", "longest"), [("roberta", {}, 510), ("gpt2", {"n_positions": 40}, 40)]
)
def test_texts_are_cut_at_the_last_position(kind, config, longest, tmp_path):
    learner, _ = learner_of(kind, tmp_path, {"max_length": 600}, **config)
    assert learner.trial.tasks["sst"].max_length == longest


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_missing_weights_are_refused_but_for_the_pooler(kind, tmp_path):
    path = f"{build(kind, tmp_path / 'model')}/model.safetensors"
    for dropped in ("pooler", "layer.1.output.dense"):
        save_file(
            {name: value for name, value in load_file(path).items() if dropped not in name},
            path,
            {"format": "pt"},
        )
        if dropped == "pooler":
            assert not resolve_encoder(str(tmp_path / "model"), tmp_path).pooler
    with pytest.raises(InputError, match=r"layer\.1\.output\.dense.*drawn at random"):
        resolve_encoder(str(tmp_path / "model"), tmp_path)


def test_the_check_catches_a_wrong_computation_and_runs_once(tmp_path, monkeypatch):
    folder, initialise = build("gemma", tmp_path / "model"), adapter.Adapter.__init__
    resolve_encoder(folder, tmp_path)
    monkeypatch.setattr(
        adapter.Adapter, "__init__", lambda self, *a: initialise(self, *a) or setattr(self, "word_scale", 1)
    )
    resolve_encoder(folder, tmp_path)
    with pytest.raises(InputError, match="differ from those of transformers"):
        resolve_encoder(folder, tmp_path / "another store")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        *((kind, {"pooling": "cls"}, "left to right.*'pooling: mean'") for kind in CAUSAL),
        ("gpt2", {"tasks.qqp.encoding": "cross"}, "no separator.*'encoding: bi'"),
        ("albert", {"freeze_layers": 1}, "share their weights"),
        ("gpt2", {"freeze_layers": 3}, "3 is more than the 2 layers"),
        ("longformer", {}, "this longformer model fails"),
    ],
)
def test_what_cannot_work_is_refused(kind, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        make_trial(
            tmp_path, settings(kind, build(kind, tmp_path / "model")) | changes, profile=few_rows(tmp_path)
        )


def test_a_t5_encoder_is_refused(tmp_path):
    transformers.T5EncoderModel(transformers.T5Config(**SIZE, d_ff=8, d_kv=8)).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    with pytest.raises(InputError, match="encoder-decoder"):
        resolve_encoder(str(tmp_path), tmp_path)


def test_remote_code_is_refused(tmp_path):
    build("bert", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"model_type": "new", "auto_map": {"AutoModel": "a.B"}})
    )
    with pytest.raises(InputError, match="needs code from its repository"):
        resolve_encoder(str(tmp_path), tmp_path)


def test_a_sentencepiece_tokenizer_that_does_not_load_says_how_to_convert_it(tmp_path):
    build("deberta-v2", tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "spm.model").write_bytes(b"\n\x0e\n\x05[PAD]")
    with pytest.raises(InputError, match=r"pip install sentencepiece.*save_pretrained"):
        resolve_encoder(str(tmp_path), tmp_path)
