"""Self-attention over word vectors, the context vectors, and the loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_ANNEALING = (0.0, 1e-4, 1e-3, 1e-2, 1e-1)


class CvddNetwork(nn.Module):
    def __init__(self, dimensions: int, attention_width: int, contexts: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(
            nn.Linear(dimensions, attention_width, bias=False),
            nn.Tanh(),
            nn.Linear(attention_width, contexts, bias=False),
        )
        self.contexts = nn.Parameter(torch.zeros(contexts, dimensions))

    def forward(self, vectors: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """[texts, words, width] to distances [texts, contexts] and attention [texts, words, contexts]."""
        attention = self.attend(vectors).float().masked_fill(~present[..., None], -torch.inf).softmax(1)
        attended = attention.transpose(1, 2) @ vectors
        return cosine_distance(attended.float(), self.contexts), attention


def cosine_distance(vectors: Tensor, contexts: Tensor) -> Tensor:
    return (1 - functional.cosine_similarity(vectors, contexts, dim=-1)) / 2


def sharpness(done: float) -> float:
    """The paper's alpha, which rises at each fifth of the training, so that contexts begin to specialise."""
    return _ANNEALING[int(done * len(_ANNEALING))]


def loss(distances: Tensor, contexts: Tensor, alpha: float, orthogonality: float) -> Tensor:
    fit = ((-alpha * distances).softmax(1) * distances).sum(1).mean()
    overlap = contexts @ contexts.T - torch.eye(len(contexts), device=contexts.device)
    return fit + orthogonality * overlap.square().mean()
