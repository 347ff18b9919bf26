"""Which weights a model was loaded from, so that a task can tell when they have changed."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt")
_SAMPLES = 64
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class Identity:
    revision: str = "unknown"
    precision: str = "float32"

    def __str__(self) -> str:
        return f"revision {self.revision[:12]} in {self.precision}"


def revision_of(source: str, revision: str | None) -> str:
    """The hub's commit. For a folder, a digest of samples spread over its weight files."""
    from huggingface_hub import try_to_load_from_cache

    if not (path := Path(source)).exists():
        cached = "://" not in source and try_to_load_from_cache(
            source.partition(":")[0], "config.json", revision=revision
        )
        return Path(cached).parent.name if isinstance(cached, str) else revision or "unknown"
    digest = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.suffix in _WEIGHT_SUFFIXES:
            size = file.stat().st_size
            with file.open("rb") as weights:
                for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                    weights.seek(start)
                    digest.update(weights.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:40]
