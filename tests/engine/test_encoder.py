"""The sentence encoder against the library's own `encode`, on tiny models."""

import asyncio
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling, StaticEmbedding
from tokenizers import ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModel, BertConfig, BertModel, PreTrainedTokenizerFast

from bicameral.config.encoder import EncoderConfig
from bicameral.config.server import parse_config
from bicameral.encoder import copies, export
from bicameral.encoder.encoders import Encoders
from bicameral.encoder.model import load_encoder
from bicameral.encoder.onnx_runtime import OnnxRuntime
from bicameral.errors import ConfigError
from bicameral.model.identity import Identity, encoder_revision, revision_of
from tests.support.models import EMBEDDER

TEXTS = ["refund", "my parcel is late", "Where is my card? It has not come, and I paid twice."]
WIDTH = 16


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Its tokenizer joins a space to the next word, as a prompt's last space must be."""
    folder, pieces = tmp_path_factory.mktemp("base"), ByteLevelBPETokenizer()
    specials = ["[PAD]", "[CLS]", "[SEP]", "[Q]"]
    pieces.train_from_iterator([f"query: {text}" for text in TEXTS], 400, 1, False, specials)
    pieces.post_processor = TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    names = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, **names).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = BertConfig(vocab_size=400, hidden_size=WIDTH, initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(folder)
    return folder


def build(base, folder, pooling="mean", prompt=None, include_prompt=True, dense=False, **settings):
    modules = [Transformer(str(base), max_seq_length=32), Pooling(WIDTH, pooling, include_prompt)]
    if dense:
        modules.append(Dense(WIDTH, 8))
    if prompt:
        settings |= {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=modules, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return folder


def load(source, **settings):
    return load_encoder(EncoderConfig(source=str(source), cpu_threads=1, **settings))


def library(source, texts):
    return SentenceTransformer(str(source), device="cpu").encode(texts, normalize_embeddings=True)


async def identity(source):
    return (await load(source).encode([])).identity


@pytest.mark.parametrize("pooling", Pooling.POOLING_MODES)
@pytest.mark.parametrize(
    "settings",
    [{}, {"prompt": "query: "}, {"prompt": "query: ", "include_prompt": False}],
    ids=["plain", "prompt", "prompt left out"],
)
async def test_embeddings_equal_the_librarys(base, tmp_path, pooling, settings):
    build(base, tmp_path, pooling, **settings)
    found = await load(tmp_path).encode(TEXTS)
    np.testing.assert_allclose(found.vectors, library(tmp_path, TEXTS), atol=1e-5)


@pytest.mark.parametrize("settings", [{"dense": True}, {"truncate_dim": 4}, {"prompt": "[Q] a: "}])
async def test_other_modules_and_settings_are_applied(base, tmp_path, settings):
    build(base, tmp_path, **settings)
    found = await load(tmp_path).encode(TEXTS)
    np.testing.assert_allclose(found.vectors, library(tmp_path, TEXTS), atol=1e-5)


@pytest.mark.parametrize(("kind", "exports"), [("bert", True), ("roberta", False), ("big", False)])
async def test_a_model_runs_in_onnx_only_if_small_and_the_same_there(
    base, tmp_path, monkeypatch, kind, exports
):
    """RoBERTa's positions start at 2, which the export does not know."""
    source = shutil.copytree(base, tmp_path / "base")
    if kind == "big":
        monkeypatch.setattr(export, "_MAX_BYTES", 1000)
    else:
        sizes = json.loads((base / "config.json").read_text()) | {"model_type": kind}
        AutoModel.from_config(AutoConfig.for_model(**sizes)).save_pretrained(source)
    encoder = load(folder := build(source, tmp_path / "built"))
    assert isinstance(encoder.runtime, OnnxRuntime) == exports
    assert (copies.copy_of(encoder) is not None) == exports
    np.testing.assert_allclose(
        (await encoder.encode(TEXTS)).vectors, library(folder, TEXTS), atol=1e-5
    )


async def test_a_texts_embedding_does_not_depend_on_those_beside_it():
    encoder = load_encoder(EncoderConfig(source=EMBEDDER, cpu_threads=2))
    assert isinstance(encoder.runtime, OnnxRuntime)
    texts = [" ".join([TEXTS[n % 3]] * (1 + n % 11)) + str(n) for n in range(60)]
    calls = texts, *([text] for text in texts)
    together, *singles = await asyncio.gather(*map(encoder.encode, calls))
    expected = library(EMBEDDER, texts)
    np.testing.assert_allclose(together.vectors, expected, atol=1e-5)
    np.testing.assert_allclose([one.vectors[0] for one in singles], expected, atol=1e-5)


async def test_a_routers_copy_takes_the_short_texts_and_follows_the_encoders_files(
    base, tmp_path, monkeypatch
):
    monkeypatch.setattr(copies, "CHECK_SECONDS", 0)
    short, long, sent = ["my [SEP] parcel"], ["refund " * 200], []

    async def encode(texts):
        sent.extend(texts)
        return await remote.encode(texts)

    async def fetch():
        return pickle.loads(pickle.dumps(copies.copy_of(remote)))

    copied = copies.CopiedEncoder(encode, fetch)
    for pooling in ("mean", "cls"):
        remote = load(build(base, tmp_path / pooling, pooling))
        await copied.encode(short)
        await copied._checking
        sent.clear()
        found, expected = await copied.encode(short), await remote.encode(short)
        await copied.encode(long)
        await copied._checking
        assert (sent, found.identity, found.tokens) == (long, expected.identity, expected.tokens)
        np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-6)


async def test_each_window_of_a_long_text_has_the_prompt(base, tmp_path):
    build(base, tmp_path, prompt="query: ")
    half = " ".join(["refund"] * 20)
    found = await load(tmp_path).encode([f"{half} {half}"])
    np.testing.assert_allclose(found.vectors, library(tmp_path, [half]), atol=1e-5)


@pytest.mark.parametrize("part", ["pooler.", "encoder.layer.0.output.dense."])
async def test_missing_weights_are_refused_unless_they_are_unused(base, tmp_path, part):
    expected = library(build(base, tmp_path), TEXTS)
    weights = load_file(file := tmp_path / "model.safetensors")
    kept = {name: one.clone() for name, one in weights.items() if not name.startswith(part)}
    assert len(kept) == len(weights) - 2
    save_file(kept, file, {"format": "pt"})
    if part == "pooler.":
        found = await load(tmp_path).encode(TEXTS)
        np.testing.assert_allclose(found.vectors, expected, atol=1e-5)
    else:
        with pytest.raises(ConfigError, match=f"lacks 2 of its model's weights, such as {part}"):
            load(tmp_path)


async def test_a_folders_identity_covers_what_changes_its_embeddings(base, tmp_path):
    variants = [
        {},
        {"pooling": "cls"},
        {"prompt": "query: "},
        {"prompt": "query: ", "include_prompt": False},
        {"truncate_dim": 4},
        {"dense": True},
        {"dense": True},  # With other random weights.
    ]
    folders = [build(base, tmp_path / str(i), **one) for i, one in enumerate(variants)]
    shorter = shutil.copytree(folders[0], tmp_path / "shorter")
    settings = json.loads((file := shorter / "sentence_bert_config.json").read_text())
    file.write_text(json.dumps(settings | {"max_seq_length": 8}))
    found = [await identity(folder) for folder in (*folders, shorter)]
    assert len(set(found)) == len(variants) + 1

    moved = shutil.copytree(folders[0], tmp_path / "moved")
    (moved / "README.md").write_text("A model card")
    assert await identity(moved) == found[0]


async def test_a_hub_models_identity_is_its_commit_unless_it_has_a_prompt():
    assert await identity(EMBEDDER) == Identity(commit := revision_of(EMBEDDER, None), "float32")
    assert encoder_revision(EMBEDDER, None, {"prompt": "query: "}) != commit


async def test_a_text_that_the_tokenizer_cannot_read_is_the_zero_vector():
    unreadable = ["👎", "👎!", "🙂 🙂 100%", "สวัสดีครับ", "", " ", "\u200b"]
    readable = ["bad 👎", "404", "???", "card"]
    encoder = load(EMBEDDER)
    found = await encoder.encode([*unreadable, *readable])
    assert not found.vectors[: len(unreadable)].any()
    expected = library(EMBEDDER, readable)
    np.testing.assert_allclose(found.vectors[len(unreadable) :], expected, atol=1e-5)
    assert not (await encoder.encode(["👎"])).vectors.any()


async def test_a_prompt_does_not_make_a_text_readable(base, tmp_path):
    found = await load(build(base, tmp_path, prompt="query: ")).encode(["", "refund"])
    assert np.linalg.norm(found.vectors, axis=1) == pytest.approx([0, 1])


@pytest.mark.parametrize(("own", "given"), [(None, "query: "), ("query: ", "")])
async def test_the_configs_prompt_replaces_the_models(base, tmp_path, own, given):
    found = await load(build(base, tmp_path, prompt=own), prompt=given).encode(TEXTS)
    plain = build(base, tmp_path / "plain")
    expected = library(plain, [given + text for text in TEXTS])
    np.testing.assert_allclose(found.vectors, expected, atol=1e-5)
    assert found.identity != await identity(tmp_path)


@pytest.mark.parametrize("prompt", [None, "query: "])
async def test_static_embeddings_equal_the_librarys(base, tmp_path, prompt):
    module = StaticEmbedding(PreTrainedTokenizerFast.from_pretrained(base), embedding_dim=WIDTH)
    SentenceTransformer(modules=[module], device="cpu").save(str(tmp_path), create_model_card=False)
    texts = [*TEXTS, " ".join(TEXTS * 100)]
    found = await load(tmp_path, prompt=prompt).encode(texts)
    expected = library(tmp_path, [(prompt or "") + text for text in texts])
    np.testing.assert_allclose(found.vectors, expected, atol=1e-5)


OWN_CODE = """
from transformers import BertConfig, BertModel

class OwnConfig(BertConfig):
    model_type = "own"

class OwnModel(BertModel):
    config_class = OwnConfig

    def forward(self, input_ids, attention_mask, **others):
        output = super().forward(input_ids, attention_mask)
        output.last_hidden_state = output.last_hidden_state * {factor}
        return output
"""


async def test_a_models_own_code_runs_only_if_trusted_and_is_part_of_its_identity(base, tmp_path):
    expected, found = library(build(base, plain := tmp_path / "plain"), TEXTS), {}
    for name, factor in {"same": 1, "opposite": -1}.items():
        folder = shutil.copytree(plain, tmp_path / name)
        (folder / "own.py").write_text(OWN_CODE.format(factor=factor))
        classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
        config = json.loads((file := folder / "config.json").read_text())
        file.write_text(json.dumps(config | {"model_type": "own", "auto_map": classes}))
        if not found:
            with pytest.raises(ConfigError, match="trust_remote_code"):
                load(folder)
        found[name] = await load(folder, trust_remote_code=True).encode(TEXTS)
        np.testing.assert_allclose(found[name].vectors, factor * expected, atol=1e-5)
    assert found["same"].identity != found["opposite"].identity


async def test_a_combination_has_both_embeddings_and_changes_with_either(base, tmp_path):
    folders = [build(base, tmp_path / pooling, pooling) for pooling in ("mean", "cls")]

    async def combined(**settings):
        listed = [{"name": one.name, "source": str(one), **settings} for one in folders]
        config = parse_config({"encoders": [*listed, {"name": "both", "combine": ["mean", "cls"]}]})
        return await Encoders(config).load("both").encode(TEXTS)

    found, expected = await combined(), np.hstack([library(one, TEXTS) for one in folders])
    np.testing.assert_allclose(found.vectors, expected / np.sqrt(2), atol=1e-5)
    assert found.identity != (await combined(prompt="query: ")).identity
