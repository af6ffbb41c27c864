"""Clusters labelled texts by their embeddings, and finds the directions that set each cluster apart.

A direction is Fisher's linear discriminant between some labelled texts and a sample of the stream. There is
one for the cluster as a whole, which carries over to new wordings, and one for each of its texts. The sample
may well hold unlabelled texts of the same sort, so its spread is measured robustly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_ad.feedback.features import FeatureExtractor, text_in
from stream_ad.feedback.patterns import TextPatterns
from stream_ad.feedback.rules import LabelledEvent
from stream_ad.kernels import Floats
from stream_ad.supervised.conditions import EMBEDDING, Condition, EventColumns, Near
from stream_ad.wording import shortened

SAMPLE_SIZE = 2048

_RELATED = 0.1  # the mean cosine of two clusters that are joined, seen from the sample's centre
_SHRINKAGE = 3.0  # times the mean variance, is added to each
_SUSPECT, _APART = 2.5, 5.0  # standard deviations of the sample
_REACH = {True: 0.5, False: 0.25}  # by label: the share of the way from the labelled texts to the usual ones
_COPY = 0.02  # the least such share


class _Discriminants(NamedTuple):
    directions: Floats  # a row each, in standard deviations of the sample
    medians: Floats  # of the sample
    heights: Floats  # of the labelled texts, above those


class MeaningPatterns(TextPatterns):
    def __init__(self, extractor: FeatureExtractor, sample: EventColumns, encoder: str) -> None:
        self._extractor, self._encoder = extractor, encoder
        self._sample = np.asarray(sample.vectors, np.float64)
        self._centre = self._sample.mean(axis=0)
        self._fitted: dict[tuple[str, ...], _Discriminants] = {}

    def _vectors(self, examples: list[LabelledEvent]) -> Floats:
        return np.asarray(self._extractor.columns([it.features for it in examples]).vectors, np.float64)

    def groups(self, examples: list[LabelledEvent]) -> Iterator[list[LabelledEvent]]:
        from scipy.cluster.hierarchy import fcluster, linkage
        from scipy.spatial.distance import pdist

        clusters = [1] * len(examples)
        if len(examples) > 1:
            distances = np.nan_to_num(pdist(self._vectors(examples) - self._centre, "cosine")).clip(0)
            clusters = fcluster(linkage(distances, "average"), 1 - _RELATED, "distance").tolist()
        for cluster in dict.fromkeys(clusters):
            yield [it for it, its in zip(examples, clusters, strict=True) if its == cluster]

    def conditions(
        self, group: list[LabelledEvent], slack: float
    ) -> tuple[list[Condition], list[Condition], bool]:
        if (ids := tuple(it.id for it in group)) not in self._fitted:
            self._fitted[ids] = self._discriminants(self._vectors(group))
        directions, medians, heights = self._fitted[ids]
        if not (apart := heights > _APART).any():
            return [], [], False
        reach = max(slack * _REACH[group[0].is_anomaly], _COPY)
        bounds = medians + np.maximum(heights * (1 - reach), _APART)
        example = shortened(" ".join(text_in(group[0].features).split()))
        near = Near((EMBEDDING,), directions[apart].tolist(), bounds[apart].tolist(), self._encoder, example)
        return [near], [], True

    def _discriminants(self, vectors: Floats) -> _Discriminants:
        targets = np.unique(np.vstack([vectors.mean(axis=0), vectors]), axis=0)
        along = self._sample @ (vectors.mean(axis=0) - self._centre)
        median, spread = _median_and_spread(along)
        usual = self._sample[along <= median + _SUSPECT * spread]
        covariance = np.cov(usual, rowvar=False)
        covariance += np.eye(len(covariance)) * (_SHRINKAGE * covariance.diagonal().mean() + 1e-9)
        directions = np.linalg.solve(covariance, (targets - usual.mean(axis=0)).T).T
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
        directions = np.round(directions / _median_and_spread(usual @ directions.T)[1][:, None], 4)
        medians = np.median(usual @ directions.T, axis=0)
        return _Discriminants(directions, medians, (targets * directions).sum(axis=1) - medians)


def _median_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Of each column. The floor is for a stream that is mostly one text."""
    median = np.median(values, axis=0)
    return median, np.maximum(1.4826 * np.median(np.abs(values - median), axis=0), 1e-3)
