"""A scan statistic for a cluster that is far more frequent among the recent texts than among older ones.

A cluster grows from the latest text, by mean shift. Every text, recent or older, is then ranked by its
distance to the cluster, less its distance to its own nearest older texts. That second term is what sets a
broad new subject apart from the known ones around it. The statistic is Kulldorff's (1997) binomial likelihood
ratio, for the head of that ranking in which the recent texts outnumber the older ones most.

Vectors are columns, as in the windows. All distances are squared.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.detectors.neighbours import squared_distances
from stream_ad.kernels import Flags, Ints, Singles, kernel

_CORE, _SHIFTS = 14, 3  # the texts that make the centre, and how often it moves
_SMALLEST, _LARGEST = 6, 32  # texts in a cluster
_SPACING_WEIGHT = 1.15
_USUAL_GROWTH = 1.5  # the null hypothesis allows for this factor, since the mix of known subjects varies
_LATER_SHARE = 0.64  # of the recent texts
_TIE = 1e-4  # distances that differ by less may be those of copies


class Texts(NamedTuple):
    """Those from column `start` of `vectors` on."""

    vectors: Singles
    start: int
    spacings: Singles  # each one's distance to its nearest older texts


@kernel
def growing_cluster(recent: Texts, eligible: Flags, older: Texts) -> tuple[float, Ints]:
    """The root of twice the log likelihood ratio, and the cluster's recent texts, the most typical first.

    It is the mean over all the recent texts and over the later ones, since a chance cluster seldom shows in
    both. Each is zero unless the latest text is in the cluster, so that no bystander is blamed.
    """
    skipped = int(len(eligible) * (1 - _LATER_SHARE))
    later = Texts(recent.vectors, recent.start + skipped, recent.spacings[skipped:])
    of_all, members = _scan(recent, eligible, older)
    of_later, later_members = _scan(later, eligible[skipped:], older)
    return (of_all + of_later) / 2, members if of_all else later_members + skipped


@kernel
def _scan(recent: Texts, eligible: Flags, older: Texts) -> tuple[float, Ints]:
    latest, candidates = len(eligible) - 1, eligible.nonzero()[0]
    core = np.full(1, latest)
    if len(candidates) < _SMALLEST or not eligible[latest]:
        return 0.0, core
    margins = _margins(recent, core, recent)
    for _ in range(_SHIFTS):
        core = candidates[np.argsort(margins[candidates], kind="mergesort")][:_CORE]
        margins = _margins(recent, core, recent)
        # A member's distance to itself is left out, or any few texts would look like a cluster.
        margins[core] += (margins[core] + _SPACING_WEIGHT * recent.spacings[core]) / (len(core) - 1)
    ranking = candidates[np.argsort(margins[candidates], kind="mergesort")][:_LARGEST]
    if latest not in ranking:
        return 0.0, core

    cuts, of_older = margins[ranking] + _TIE, _margins(recent, core, older)
    older_within = np.searchsorted(np.sort(of_older[of_older <= cuts[-1]]), cuts)
    odds, best, members = _USUAL_GROWTH * len(eligible) / len(of_older), 0.0, 0
    for count in range(_SMALLEST, len(ranking) + 1):
        ratio = log_likelihood_ratio(float(count), older_within[count - 1] + 0.5, odds)
        if ratio > best:
            best, members = ratio, count
    return math.sqrt(2 * best) if latest in ranking[:members] else 0.0, ranking[:members]


@kernel(allocates=False)
def log_likelihood_ratio(recent: float, older: float, odds: float) -> float:
    """Of so many recent and older texts, against the odds that one is recent. Zero if they are no higher."""
    if recent <= odds * older:
        return 0.0
    share, expected = recent / (recent + older), odds / (1 + odds)
    return recent * math.log(share / expected) + older * math.log((1 - share) / (1 - expected))


@kernel
def _margins(recent: Texts, core: Ints, texts: Texts) -> Singles:
    """Each text's mean distance to the members of the core, by way of their centre, less its spacing."""
    centre, spread = np.zeros(len(recent.vectors), np.float32), 0.0
    for field in range(len(centre)):
        total = squares = 0.0
        for member in core:
            value = recent.vectors[field, recent.start + member]
            total, squares = total + value, squares + value * value
        centre[field] = total / len(core)
        spread += squares / len(core) - (total / len(core)) ** 2
    return distances_to(centre, texts) + np.float32(spread) - np.float32(_SPACING_WEIGHT) * texts.spacings


@kernel
def distances_to(point: Singles, texts: Texts) -> Singles:
    distances = np.empty(len(texts.spacings), np.float32)
    squared_distances(texts.vectors, texts.start, texts.start + len(distances), point, distances)
    return distances
