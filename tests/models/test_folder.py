import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stream_ad.errors import CorruptState, NewerFormat, UserError
from stream_ad.models.folder import load_model, model_for, require_writable, save_model, versions
from tests.support.fuzz import mutate

SETTINGS = {"kind": "records"}


@pytest.fixture
def version(tmp_path):
    save_model(tmp_path / "model", SETTINGS, {"weights": b"one"})
    return tmp_path / "model" / "v0001"


def edit_manifest(version, **changes):
    path = version / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_newest_version_is_the_default_and_older_ones_stay(version):
    second = save_model(version.parent, SETTINGS, {"weights": b"two"})
    assert second.name == "v0002"
    assert model_for(version.parent) == second
    assert load_model(version.parent, "v0001") == load_model(version)
    assert load_model(version).files == {"weights": b"one"}
    assert model_for(None) is None


def test_format_1_stays_readable(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "manifest.json").write_text(
        '{"format": 1, "name": "v0007", "pipeline": {},'
        '"pipeline_sha256": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",'
        '"files": {"empty": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}}'
    )
    model = load_model(tmp_path)
    assert (model.name, model.files) == ("v0007", {"empty": b""})


def test_writers_at_once_each_get_their_own_version(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        saved = list(pool.map(lambda n: save_model(tmp_path, SETTINGS, {"n": bytes([n])}), range(16)))
    assert len(versions(tmp_path)) == 16
    assert all(load_model(tmp_path, model.name) == model for model in saved)


def test_a_failed_save_leaves_nothing(tmp_path):
    with pytest.raises(TypeError):
        save_model(tmp_path, SETTINGS, {"good": b"", "bad": None})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda version: (version / "weights").write_bytes(b"One"), "weights does not match"),
        (lambda version: (version / "weights").unlink(), "weights is missing"),
        (lambda version: (version / "manifest.json").unlink(), "manifest.json is missing"),
        (lambda version: edit_manifest(version, pipeline={"kind": "logs"}), "settings do not match"),
        (lambda version: edit_manifest(version, files={"../v0001/weights": ""}), "outside its folder"),
        (lambda version: edit_manifest(version, files={str(version / "weights"): ""}), "outside its folder"),
    ],
)
def test_damage_is_refused_with_its_cause(version, damage, cause):
    damage(version)
    with pytest.raises(CorruptState, match=cause):
        load_model(version.parent)


def test_a_link_out_of_the_folder_is_not_followed(version, tmp_path):
    (version / "weights").rename(tmp_path / "elsewhere")
    (version / "weights").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(CorruptState, match="outside its folder"):
        load_model(version)


def test_a_newer_format_asks_for_an_upgrade(version):
    edit_manifest(version, format=2, files=["another", "shape"])
    with pytest.raises(NewerFormat, match="upgrade"):
        load_model(version)


def test_wrong_folders_and_versions_are_explained(version, tmp_path):
    with pytest.raises(UserError, match="there is no model in"):
        load_model(tmp_path / "absent")
    with pytest.raises(UserError, match="the newest is v0001"):
        load_model(version.parent, "v0009")
    with pytest.raises(UserError, match="name the folder above"):
        require_writable(version)
    with pytest.raises(UserError, match="not a folder"):
        require_writable(version / "weights" / "model")


def test_a_damaged_manifest_never_gives_other_content(version):
    generator, manifest = random.Random(4), (version / "manifest.json").read_bytes()
    for _ in range(500):
        (version / "manifest.json").write_bytes(mutate(generator, manifest))
        with suppress(CorruptState, NewerFormat):
            model = load_model(version)
            assert (model.pipeline, model.files) == (SETTINGS, {"weights": b"one"})
