"""What 0.2.0 stored of pictures has no template."""

from pathlib import Path

from stream_ad.demo.plates import FAILED_LAMP, plate
from stream_ad.models.folder import load_model
from tests.state.conftest import unpacked
from tests.support.pictures import sound_plates
from tests.support.streams import Run, pipeline

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_snapshot_learns_one_and_then_sees_a_failed_lamp(tmp_path):
    saved = unpacked(FIXTURES / "embedding-1.zip", tmp_path)
    chosen, dark = pipeline(**saved.settings), plate(0, FAILED_LAMP, (64, 64), play=0).file()
    [alert] = Run(chosen, chosen.restore(saved.parts)[0]).feed([*sound_plates(50, 100), dark]).firing
    assert "too dark" in alert.summary


def test_a_frozen_model_says_what_it_cannot_see(tmp_path):
    trained = unpacked(FIXTURES / "embedding-model-1.zip", tmp_path)
    [said] = pipeline(load_model(trained.folder), **trained.settings).start().describe()
    assert "position and exposure are not judged" in said
