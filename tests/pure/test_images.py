import base64

import pytest

from bicameral.api.dialects.states import read_state
from bicameral.api.images import ImageLoader
from bicameral.config.server import MediaConfig
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image
from tests.support.pictures import data_url, png

RED = png("red")


def loader(**settings):
    return ImageLoader(MediaConfig(**settings))


async def test_a_state_keeps_its_parts_in_order():
    url = data_url(RED)
    parts = ["a", {"image": url}, {"type": "text", "text": "b"}, {"é": [1]}, 2.5]
    parts.append({"type": "image_url", "image_url": {"url": url}})
    expected = ("a", Image(RED), "b", '{"é": [1]}', "2.5", Image(RED))
    assert await read_state(parts, loader(), "state") == expected


@pytest.mark.parametrize("encode", [base64.encodebytes, base64.urlsafe_b64encode])
async def test_base64_opens_as_tools_write_it(encode):
    url = "data:image/png;base64," + encode(RED).decode().rstrip("=")
    assert await loader().load(url, "f") == Image(RED)


@pytest.mark.parametrize(
    ("url", "settings", "cause"),
    [
        (data_url(RED[:-40]), {}, "broken"),
        ("data:image/png;base64,*", {}, "not valid base64"),
        (data_url(RED), {"max_image_pixels": 100}, "100 pixels"),
        (data_url(RED), {"max_image_bytes": 10}, "10 bytes"),
        ("file:///picture.png", {}, "allowed_hosts"),
    ],
)
async def test_a_bad_image_names_its_cause(url, settings, cause):
    with pytest.raises(BadRequest, match=cause):
        await loader(**settings).load(url, "f")


async def test_no_host_is_asked_unless_it_is_listed(host):
    url, asked = host
    with pytest.raises(BadRequest, match="allowed_hosts"):
        await loader().load(f"{url}/red", "f")
    assert asked == []


async def test_a_listed_host_is_asked_once_and_its_redirects_are_checked(host):
    url, asked = host
    images = loader(allowed_hosts=["127.0.0.1"])
    assert (
        await images.load(f"{url}/near", "f") == await images.load(f"{url}/near", "f") == Image(RED)
    )
    with pytest.raises(BadRequest, match="allowed_hosts"):
        await images.load(f"{url}/far", "f")
    assert asked == ["/near", "/red", "/far"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": data_url(RED)}},
        {"type": "input_image", "image_url": data_url(RED)},
        {"type": "image", "source": {"type": "base64", "data": base64.b64encode(RED).decode()}},
    ],
)
async def test_images_in_chat_meet_the_same_limits(part):
    def chat(count):
        return {"messages": [{"role": "user", "content": [part] * count}]}

    await loader(max_image_pixels=64 * 64).check_inline(chat(8))
    for settings, count, cause in [
        ({"max_image_pixels": 64 * 64}, 9, "images together"),
        ({"max_image_pixels": 100}, 1, "100 pixels"),
        ({"max_image_bytes": 10}, 1, "10 bytes"),
    ]:
        with pytest.raises(BadRequest, match=f"messages: .*{cause}"):
            await loader(**settings).check_inline(chat(count))


async def test_an_image_counts_each_time_that_a_state_shows_it():
    with pytest.raises(BadRequest, match=r"state\[8\]: the images together"):
        await read_state([{"image": data_url(RED)}] * 9, loader(max_image_pixels=64 * 64), "state")
