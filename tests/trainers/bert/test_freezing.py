from pathlib import Path

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from harness.errors import InputError
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.training.batches import make_update
from tests.support import make_learner, make_trial
from tests.trainers.bert.architectures import build, few_rows


def moved(tmp_path, changes):
    learner, steps = make_learner(tmp_path, changes | {"optimizer": {"lr": 1e-2, "weight_decay": 0.1}})
    before = {name: value.clone() for name, value in learner.weights().items()}
    for index in range(2):
        learner.step(index, steps[index])
    names = {name for name, value in learner.weights().items() if not torch.equal(value, before[name])}
    assert any(name.startswith("heads.") for name in names)
    return {name.removeprefix("encoder.") for name in names if not name.startswith("heads.")}


@pytest.mark.parametrize("pcgrad", [False, True])
def test_only_what_is_not_frozen_moves(tmp_path, pcgrad):
    def parts(changes):
        return {
            name.rsplit(".", 1 + name.startswith("layers"))[0]
            for name in moved(tmp_path, changes | {"pcgrad": pcgrad})
        }

    assert parts({}) >= {"words", "embeddings.positions", "layers.0", "layers.1", "pooler"}
    assert parts({"freeze_layers": 1}) == {"layers.1", "pooler"}
    assert parts({"freeze_layers": 2}) == {"pooler"}
    assert parts({"freeze_layers": 2, "pooling": "mean"}) == set()
    assert moved(tmp_path, {"freeze_layers": 1, "lora.rank": 2, "pcgrad": pcgrad}) == {"layers.1.qkv.weight"}


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_lora_on_minbert_is_pefts_on_bert(tmp_path, pooling):
    folder = build("bert", tmp_path / "model")
    changes = {
        "encoder": folder,
        "lora": {"rank": 4, "alpha": 8},
        "stages.joint.tasks": ["sst"],
        "pooling": pooling,
    }
    learner, steps = make_learner(tmp_path, changes, profile=few_rows(tmp_path))
    theirs = get_peft_model(
        transformers.AutoModel.from_pretrained(folder), LoraConfig(r=4, lora_alpha=8)
    ).eval()
    trained = [parameter for parameter in theirs.parameters() if parameter.requires_grad]
    for ours, other in zip(learner.stepper.shared, trained, strict=True):
        other.data.copy_(ours.data.normal_(std=0.1))
    model, stepper = learner.model, learner.stepper
    update = make_update(steps[0], (0,), learner.data, learner.trial.tasks, model, stepper.method, False)
    table, item = stepper.gradients(update, Masks()), update.passes[0][0]

    sequences = learner.data["sst"].sequences(steps[0][0][0].rows, 32, False)
    outputs = [
        theirs(tokens[None]) for tokens in torch.tensor(sequences.tokens).split(sequences.lengths.tolist())
    ]
    pooled = torch.cat(
        [o.pooler_output if pooling == "cls" else o.last_hidden_state.mean(1) for o in outputs]
    )
    model.head("sst").loss(model.head("sst")(pooled, Masks()), item.labels[0]).backward()
    torch.testing.assert_close(
        [p.grad for p in stepper.shared], [p.grad for p in trained], atol=1e-5, rtol=1e-3
    )
    learner.weights()
    torch.testing.assert_close(model.encode(table, item.pack, Masks()), pooled, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stages.joint.freeze_layers": 3}, "stages.joint.freeze_layers: 3 is more than the 2 layers"),
        ({"freeze_layers": 2, "lora.rank": 1}, "LoRA has none to adapt"),
    ],
)
def test_too_many_frozen_layers_are_refused(tmp_path, changes, message):
    changes = changes | {"encoder": build("bert", tmp_path / "model")}
    with pytest.raises(InputError, match=message):
        make_trial(tmp_path, changes, profile=few_rows(tmp_path))


@pytest.mark.parametrize(("rank", "frozen"), [(0, 2), (1, 1)])
def test_smoke_checks_a_study_that_was_written_for_a_deeper_encoder(tmp_path, rank, frozen):
    trial = make_trial(tmp_path, {"freeze_layers": 8, "lora.rank": rank})
    assert {epoch.method.freeze_layers for epoch in trial.epochs} == {frozen}


@pytest.mark.parametrize(("frozen", "replaced"), [(2, True), (0, True), (2, False)])
def test_freezing_the_layers_of_a_profiles_encoder_gets_a_warning(tmp_path, capsys, frozen, replaced):
    small, profile = build("bert", tmp_path / "model"), Path(few_rows(tmp_path))
    profile.write_text(f"{profile.read_text()}encoder: {small}\n")
    changes = {"freeze_layers": frozen, "encoder": "a/deep-encoder" if replaced else small}
    make_trial(tmp_path, changes, profile=str(profile))
    assert ("--set encoder=" in capsys.readouterr().out) == bool(frozen and replaced)
