"""Old state gives about the scores and the alerts that it gave in the release that wrote it.

This catches a migration that opens state but garbles it. A change that means to detect differently drops
its fixtures from these tests, and never from those in test_old_state_opens.py.
"""

import numpy as np
import pytest

from stream_ad.models.folder import load_model
from tests.support.streams import Run, pipeline, run


def skip_replaced(fixture):
    if fixture.format == 1 and fixture.settings.get("kind") == "metrics":
        pytest.skip("its method was replaced: see tests/kinds/metrics/test_migration.py")


def assert_alike(scores, fixture):
    """Format 1 calibrated by other means, which are converted."""
    if fixture.format > 1:
        assert scores == pytest.approx(fixture.scores, abs=0.05, nan_ok=True)
    else:
        assert scores == pytest.approx(fixture.scores, abs=2, rel=0.5, nan_ok=True)
        assert np.corrcoef(np.nan_to_num([scores, fixture.scores]))[0, 1] > 0.7


def test_a_snapshot_goes_on_as_it_did(saved):
    skip_replaced(saved)
    chosen = pipeline(**saved.settings)
    running = Run(chosen, chosen.restore(saved.parts)[0]).feed(saved.messages)
    if any(score != score for score in saved.scores) and chosen.kind.trains_a_network:
        # A network that is trained on another processor comes out differently.
        assert running.count("warming_up") == sum(score != score for score in saved.scores)
        return
    assert_alike(running.scores, saved)
    assert [alert.id for alert in running.resolved] == saved.resolved
    assert saved.causes in (None, [alert.cause for alert in running.resolved])


def test_a_model_scores_as_it_did(trained):
    skip_replaced(trained)
    scores = run(trained.messages, model=load_model(trained.folder), **trained.settings).scores
    assert_alike(scores, trained)
