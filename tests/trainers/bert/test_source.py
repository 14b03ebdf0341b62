import shutil

import pytest

from harness.errors import InputError
from harness.trainers.bert.model.resolve import resolve_encoder
from tests.support import TINY


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(resolve_encoder(TINY, tmp_path).folder, tmp_path / "my model")


def test_an_encoder_is_known_by_its_content(copy, tmp_path):
    original = resolve_encoder(TINY, tmp_path).digest
    assert resolve_encoder(str(copy), tmp_path).digest == original
    with (copy / "model.safetensors").open("rb+") as weights:
        weights.seek(-4, 2)
        weights.write(b"\0\0\0\0")
    assert resolve_encoder(str(copy), tmp_path).digest != original


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("model.safetensors", "pickled weights"),
        ("config.json", "no config.json"),
        ("vocab.txt", "no tokenizer"),
    ],
)
def test_an_incomplete_folder_is_refused(copy, tmp_path, missing, message):
    (copy / missing).unlink()
    with pytest.raises(InputError, match=message):
        resolve_encoder(str(copy), tmp_path)
