import base64
import json
import os

import pytest

from stream_ad.errors import UserError
from stream_ad.inputs.images import ImageReader
from stream_ad.inputs.messages import Unreadable
from tests.support.pictures import in_base64, sound

PICTURE = sound(0)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "shots"
    (folder / "day 1").mkdir(parents=True)
    (tmp_path / "shots-private").mkdir()
    for path in (folder / "day 1/é.jpg", tmp_path / "shots-private/a.jpg"):
        path.write_bytes(PICTURE)
    (folder / "latest").symlink_to("day 1")
    (folder / "away").symlink_to(tmp_path / "shots-private")
    os.mkfifo(folder / "pipe.jpg")
    return folder


def content_of(message, folder=None, fields=()):
    reader = ImageReader(fields, folder, only_json=False)
    try:
        [document] = reader.read(message if isinstance(message, bytes) else json.dumps(message).encode())
        reader.require_image(document)
        with reader.open(document) as file:
            return file.read()
    except Unreadable as fault:
        return fault.cause


@pytest.mark.parametrize(
    "text",
    [
        in_base64(PICTURE),
        in_base64(PICTURE).rstrip("="),
        base64.encodebytes(PICTURE).decode(),
        base64.urlsafe_b64encode(PICTURE).decode(),
        "data:image/jpeg;base64," + in_base64(PICTURE),
    ],
    ids=["plain", "unpadded", "in lines", "url-safe", "data url"],
)
def test_base64_is_read_as_producers_write_it(text, folder):
    assert content_of({"image": text}) == content_of({"a": {"b": text}}, folder, ["a.b"]) == PICTURE


def test_a_message_may_be_the_picture_or_name_it(folder):
    names = ["day 1/é.jpg", "latest/é.jpg", str(folder / "day 1/é.jpg")]
    for message in (PICTURE, "day 1/é.jpg\n".encode(), *({"path": name} for name in names)):
        assert content_of(message, folder) == PICTURE


def test_no_path_leads_outside_the_folder_or_tells_what_is_there(folder):
    outside = str(folder.parent / "shots-private/a.jpg")
    for name in ("../shots-private/a.jpg", "../absent.jpg", "away/a.jpg", "latest/../../x", outside):
        assert content_of({"path": name}, folder) == "outside_folder"
    assert content_of({"path": outside}) == "no_folder"


@pytest.mark.parametrize("name", ["absent.jpg", "pipe.jpg", "day 1", ".", "a\0.jpg", "x" * 300])
def test_what_is_not_an_ordinary_file_is_a_dead_letter(name, folder):
    assert content_of({"path": name}, folder) == "no_file"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"image": None}, "no_image"),
        ({"other": "x"}, "no_image"),
        ({"image": "é"}, "invalid_base64"),
        ([{"image": "a"}] * 2, "several_images"),
        (b'{"image": "/9j', "invalid_json"),
    ],
)
def test_a_message_without_a_picture_says_why(message, cause):
    assert content_of(message) == cause


def test_a_missing_folder_is_an_error_and_not_a_stream_of_dead_letters(tmp_path):
    with pytest.raises(UserError, match="there is no folder"):
        ImageReader((), tmp_path / "unmounted", only_json=False).require_folder()
