import subprocess
import sys

import pytest
from pydantic import ValidationError

from stream_ad.errors import UserError
from stream_ad.neural import require_neural
from stream_ad.neural.settings import CvddSettings, DateSettings, EncoderSettings


def test_settings_validate_without_importing_torch():
    code = "import sys, stream_ad.neural.settings as s; s.DateSettings(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    require_neural("date")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"^date needs .* pip install '\.\[neural\]'"):
        require_neural("date")


def test_a_given_value_overrides_its_preset_and_both_survive_saving():
    settings = DateSettings(preset="paper", layers=2)
    assert (settings.layers, settings.width, settings.window) == (2, 256, 128)
    assert DateSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (DateSettings, {"rtd_weight": 0}, "rtd_weight cannot be 0"),
        (DateSettings, {"width": 33}, "multiple of attention_heads"),
        (DateSettings, {"window": 8, "masks": 36}, "fewer than 36"),
        (CvddSettings, {"vectors": "a.txt", "encoder": "b"}, "only one"),
        (EncoderSettings, {"inference": {"device": "gpu"}}, "device"),
    ],
)
def test_settings_that_cannot_work_are_refused(kind, given, message):
    with pytest.raises(ValidationError, match=message):
        kind(**given)


def test_paths_start_at_the_topology_and_hub_names_stay(tmp_path):
    def read(**given):
        return CvddSettings.model_validate(given, context={"folder": tmp_path})

    (tmp_path / "models" / "mini").mkdir(parents=True)
    assert read(encoder="models/mini").encoder == str(tmp_path / "models" / "mini")
    assert read(encoder="./absent").encoder == str(tmp_path / "absent")
    assert read(encoder="owner/name").encoder == "owner/name"
    assert read(vectors="glove.txt").vectors == str(tmp_path / "glove.txt")
