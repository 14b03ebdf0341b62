import pytest
import torch
import transformers

from harness.trainers.bert.model.resolve import resolve_encoder
from tests.support import make_learner, same_predictions, train

NAMES = ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"]
METHODS = {"smart.weight": 1, "pcgrad": True, "max_length": 12, "batch_size": 2}


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "few.yaml"
    rows = ", ".join(f"{name}: {{train: 4, dev: 4, test: 4}}" for name in ("sst", "qqp", "sts"))
    path.write_text(f"synthetic: true\nrows: {{{rows}}}\n")
    return str(path)


@pytest.mark.parametrize("name", NAMES)
def test_trains_with_smart_and_pcgrad(name, tmp_path, profile):
    learner, steps = make_learner(tmp_path, METHODS | {"encoder": name}, profile=profile)
    before = {name: item.detach().clone() for name, item in learner.model.named_parameters() if item.numel()}
    for index, step in enumerate(steps):
        learner.step(index, step)
    values = learner.stepper.meter.drain()
    assert all(values[f"smart/penalty/{task}"] > 0 for task in ("sst", "qqp", "sts"))
    assert "pcgrad/conflict_rate" in values
    after = dict(learner.model.named_parameters())
    assert [name for name in before if torch.equal(before[name], after[name]) and "bias" not in name] == []


@pytest.mark.parametrize(("name", "variant"), [(NAMES[0], "library"), (NAMES[1], "paper")])
def test_a_local_model_shares_stages_bit_for_bit(name, variant, tmp_path, profile):
    original, folder = resolve_encoder(name, tmp_path).folder, tmp_path / "small"
    config = transformers.AutoConfig.from_pretrained(original)
    config.update(
        {
            "hidden_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 32,
            "hidden_dim": 32,
        }
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(original).save_pretrained(folder)
    changes = METHODS | {"encoder": str(folder), "smart.variant": variant}
    train(tmp_path, changes | {"tasks.qqp.encoding": "bi"}, trained_by="other", profile=profile)
    _, result, branched = train(tmp_path, changes, profile=profile)
    assert result.epochs[0].trained_by == "other"
    assert same_predictions(branched, train(tmp_path / "alone", changes, profile=profile)[2])
    if variant == "paper":
        assert result.epochs[-1].curve[-1].values["smart/penalty/sts"] < 1e-6
