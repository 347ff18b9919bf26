import base64
from io import BytesIO

import PIL.Image


def png(colour):
    buffer = BytesIO()
    PIL.Image.new("RGB", (64, 64), colour).save(buffer, "PNG")
    return buffer.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()
