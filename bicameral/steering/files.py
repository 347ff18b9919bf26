"""What direction files and probe files share: our versioned safetensors, and safe unpickling."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from bicameral.data.files import replace_file
from bicameral.errors import BadFile

FORMAT_VERSION = "1"

_reconstruct = np.ndarray.__reduce__(np.zeros(0))[0]
_NUMPY_ARRAYS: list[Any] = [
    (_reconstruct, "numpy.core.multiarray._reconstruct"),  # As NumPy 1 wrote it.
    (_reconstruct, "numpy._core.multiarray._reconstruct"),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float16, np.float32, np.float64)),
]


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turns whatever a damaged or foreign file makes a loader raise into one clear error."""
    try:
        yield
    except pickle.UnpicklingError:
        raise BadFile(f"{path} is not {what}, or holds objects that are not safe to load") from None
    except OSError as error:
        raise BadFile(f"cannot read {error.filename or path}: {error.strerror or error}") from None
    except (SafetensorError, ValueError, TypeError, LookupError, RuntimeError, EOFError) as error:
        raise BadFile(f"{path} is not {what}: {error!r}") from None


def unpickle(path: Path, *, numpy_arrays: bool = False) -> Any:
    with torch.serialization.safe_globals(_NUMPY_ARRAYS if numpy_arrays else []):
        return torch.load(path, map_location="cpu", weights_only=True)


def save_tensors(path: Path, kind: str, model: str, tensors: dict[str, torch.Tensor]) -> None:
    metadata = {"format": f"bicameral-{kind}", "version": FORMAT_VERSION, "model": model}
    replace_file(path, save({key: t.contiguous() for key, t in tensors.items()}, metadata))


def load_tensors(path: Path, kind: str) -> tuple[str, dict[str, torch.Tensor]]:
    """The model that the file belongs to, and its tensors."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != f"bicameral-{kind}":
            raise BadFile(f"{path} is not a {kind} file of Bicameral's")
        if metadata.get("version") != FORMAT_VERSION:
            raise BadFile(
                f"{path} has format version {metadata.get('version')}; "
                f"this release reads version {FORMAT_VERSION}"
            )
        return metadata["model"], {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
