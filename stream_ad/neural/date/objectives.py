"""The joint loss, and the scores as the paper defines them: for these, higher means more normal."""

import torch
from torch import Tensor
from torch.nn import functional


def joint_loss(
    rmd_logits: Tensor,
    pattern: Tensor,
    rtd_logits: Tensor,
    replaced: Tensor,
    rmd_weight: float,
    rtd_weight: float,
) -> Tensor:
    """Which mask was applied (RMD), and which tokens were replaced (RTD). Padding must be left out."""
    rmd = functional.cross_entropy(rmd_logits, pattern)
    rtd = functional.binary_cross_entropy_with_logits(rtd_logits, replaced.float())
    return rmd_weight * rmd + rtd_weight * rtd


def normality(probabilities: Tensor, of_truth: Tensor, score: str) -> Tensor:
    """PL, MP or NE of each distribution along the last axis. `of_truth` is what it gives the right answer."""
    if score == "pl":
        return of_truth
    if score == "mp":
        return probabilities.amax(-1)
    return torch.xlogy(probabilities, probabilities).sum(-1)


def rtd_normality(original: Tensor, present: Tensor, score: str) -> Tensor:
    """From each token's probability of being original, [windows, tokens], to one value for each window."""
    tokens = normality(torch.stack([original, 1 - original], -1), original, score)
    return (tokens * present).sum(-1) / present.sum(-1)


def rmd_normality(probabilities: Tensor, score: str) -> Tensor:
    """From [windows, mask applied, mask guessed] to one value for each window."""
    return normality(probabilities, probabilities.diagonal(dim1=-2, dim2=-1), score).mean(-1)
