"""Which weights a model was loaded from, so that a task can tell when they have changed."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt")
_ENCODER_SETTINGS = """*config*.json modules.json tokenizer.json vocab.* merges.txt *.model
    special_tokens_map.json added_tokens.json""".split()
_SAMPLES = 64
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class Identity:
    revision: str = "unknown"
    precision: str = "float32"

    def __str__(self) -> str:
        return f"revision {self.revision[:12]} in {self.precision}"

    def change_to(self, loaded: "Identity", source: str) -> str:
        """Ends a warning that begins "it was fitted"."""
        return f"to {source} at {self}, and the server now has {loaded}; fit it again"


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


def encoder_revision(source: str, revision: str | None, applied: dict[str, object]) -> str:
    """Like `revision_of`, and it covers all else that a sentence encoder's embeddings depend on.

    `applied` has the model's settings that act outside its modules, such as a default prompt.
    A hub's commit covers every file, so without such settings it is the revision.
    """
    weights, folder = revision_of(source, revision), Path(source)
    modules = _module_digests(folder) if folder.is_dir() else {}
    if not (modules or applied):
        return weights
    facts = json.dumps([weights, modules, applied], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:40]


def _module_digests(folder: Path) -> dict[str, str]:
    """Of each module's weights and settings. A model card or a checkpoint is not among them."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    # A router's modules are not listed, and have folders such as query_0_Transformer.
    folders = {folder, *(folder / one["path"] for one in modules), *folder.glob("*_[0-9]_[A-Z]*")}
    digests = {}
    for module in folders:
        # A module without settings may have an empty folder, which a copy can lose.
        files = [file for pattern in _ENCODER_SETTINGS for file in module.glob(pattern)]
        for file in files:
            digests[str(file.relative_to(folder))] = hashlib.sha256(file.read_bytes()).hexdigest()
        if files:
            digests[str(module.relative_to(folder))] = revision_of(str(module), None)
    return digests
