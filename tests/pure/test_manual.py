"""The manual against the code."""

import re
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from bicameral.config.server import Config
from tests.support.manual import ROOT, flags_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCALED = ["autoscaling.router.", "autoscaling.system1.", "autoscaling.system2."]
TABLES = {
    "configuration.md#configuration": [""],
    "configuration.md#the-encoder": ["encoder.", "encoders."],
    "configuration.md#a-model": ["models."],
    "configuration.md#decide": ["models.decide."],
    "configuration.md#profile": ["models.profile."],
    "configuration.md#chat": ["models.chat."],
    "decide.md#early-exit": ["models.decide.early_exit."],
    "deployment.md#scaling": [
        "models.autoscaling.",
        "encoder.autoscaling.",
        "encoders.autoscaling.",
        *SCALED,
    ],
    "steering.md#config": ["models.steering."],
    "steering.md#requests": ["models.steering.defaults."],
}


def sections(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    parts = re.split(r"^#+ (.*)\n", prose, flags=re.MULTILINE)[1:]
    anchors = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def fields(annotation, path=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield path + name, field
            yield from fields(field.annotation, f"{path}{name}.")
    for inner in get_args(annotation):
        yield from fields(inner, path)


def documented():
    """Each key in the first table of its section, with the cell for its default."""
    for place, prefixes in TABLES.items():
        page, anchor = place.split("#")
        table = re.search(r"(^\|.*\n)+", sections(ROOT / "docs" / page)[anchor], re.MULTILINE)[0]
        header, _, *rows = (line.split("|")[1:3] for line in table.splitlines())
        for first, second in rows:
            names = re.findall(r"`(.+?)`", first)
            default = second.strip(" `") if "Default" in header[1] and len(names) == 1 else ""
            yield from ((prefix + name, default) for prefix in prefixes for name in names)


def test_the_documented_keys_are_the_configs_keys():
    real, written = dict(fields(Config)), dict(documented())
    assert written.keys() - real.keys() == set()
    sampling = sections(ROOT / "docs/configuration.md")["a-model"]
    for key in real.keys() - written.keys():
        is_section = any(one.startswith(f"{key}.") for one in written)
        section, _, name = key.rpartition(".")
        assert is_section or (section == "models.sampling" and f"`{name}`" in sampling), key


def test_a_documented_default_is_the_real_one():
    real = dict(fields(Config))
    literal = {
        key: yaml.safe_load(cell)
        for key, cell in documented()
        if re.fullmatch(r"[\w.-]+", cell)
        and isinstance(real[key].default, bool | int | float | str)
    }
    assert len(literal) > 30
    assert literal == {key: real[key].default for key in literal}


def test_the_list_of_flags_is_current():
    assert (ROOT / "docs/flags.md").read_text() == flags_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in sections(target), link
