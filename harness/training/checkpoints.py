"""Write and read tensors as safetensors. Nothing is pickled."""

import os
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from harness.files import NO_ROOM, atomic


def save_tensors(path: Path, tensors: dict[str, Tensor], note: str = "") -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        with atomic(path) as temporary:
            save_file(on_host, temporary, {"note": note})
            # safetensors writes for the owner alone, which would lock colleagues out of a shared store.
            temporary.chmod(path.parent.stat().st_mode & 0o666)
    except SafetensorError as error:
        # The library wraps the system's error, and callers need to tell a full disk from the rest.
        for code in NO_ROOM:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(path)) from None
        raise


def load_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors and the note. They are copies, so that the file can be deleted while they are in use."""
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata()["note"]  # noqa: SIM118
