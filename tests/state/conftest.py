import base64
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*.zip"))


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder)
    sequel = json.loads((folder / "sequel.json").read_text().replace("{folder}", str(folder)))
    parts = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    messages = [base64.b64decode(message) for message in sequel["messages"]]
    return SimpleNamespace(
        **{"causes": None}
        | sequel
        | {
            "messages": messages,
            "parts": parts,
            "folder": folder,
            "format": int(archive.stem.rpartition("-")[2]),
        }
    )


@pytest.fixture(params=[it for it in FIXTURES if "model" not in it.stem], ids=lambda it: it.stem)
def saved(request, tmp_path):
    """A snapshot that a release wrote, and what came after it."""
    return unpacked(request.param, tmp_path)


@pytest.fixture(params=[it for it in FIXTURES if "model" in it.stem], ids=lambda it: it.stem)
def trained(request, tmp_path):
    """A model folder that a release wrote, and what it made of some messages."""
    return unpacked(request.param, tmp_path)
