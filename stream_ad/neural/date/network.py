"""The masks, the generators that fill them, and the discriminator with its two heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import ElectraConfig, ElectraModel

from stream_ad.neural.date.objectives import joint_loss
from stream_ad.neural.date.tokens import MASK, PAD, RESERVED
from stream_ad.neural.settings import DateSettings

_GENERATOR_WIDTH = 16


def draw_patterns(settings: DateSettings) -> Tensor:
    """Different masks over CLS and a window. Each spares CLS and covers the first token, so none is empty."""
    drawn: dict[tuple[int, ...], None] = {}
    while len(drawn) < settings.masks:
        others = torch.randperm(settings.window - 1)[: settings.masked_tokens - 1] + 2
        drawn[(1, *sorted(others.tolist()))] = None
    patterns = torch.zeros(settings.masks, settings.window + 1, dtype=torch.bool)
    return patterns.scatter(1, torch.tensor(list(drawn)), True)


def _electra(settings: DateSettings, vocabulary: int, layers: int, width: int, heads: int) -> ElectraModel:
    sizes = {
        "vocab_size": RESERVED + vocabulary,
        "embedding_size": settings.embedding_width,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
        "max_position_embeddings": settings.window + 1,
        "type_vocab_size": 1,
        "pad_token_id": PAD,
        "use_cache": False,
    }
    return ElectraModel(ElectraConfig.from_dict(sizes))  # type: ignore[no-untyped-call]


def _head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))


class RandomGenerator(nn.Module):
    """Any token, with equal chance."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def forward(self, ids: Tensor, present: Tensor, masked: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A token for each masked position, chosen by its uniform `noise`, and the generator's own loss."""
        return RESERVED + (noise * self.vocabulary).long().clamp(max=self.vocabulary - 1), noise.new_zeros(())


class MlmGenerator(nn.Module):
    """Tokens sampled from a small masked language model that shares the discriminator's embeddings."""

    def __init__(self, settings: DateSettings, vocabulary: int, embeddings: nn.Module) -> None:
        super().__init__()
        self.body = _electra(settings, vocabulary, layers=1, width=_GENERATOR_WIDTH, heads=1)
        self.body.embeddings = embeddings  # type: ignore[assignment]
        width = settings.embedding_width
        self.project = nn.Sequential(nn.Linear(_GENERATOR_WIDTH, width), nn.GELU(), nn.LayerNorm(width))

    def forward(self, ids: Tensor, present: Tensor, masked: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        states = self.body(ids.masked_fill(masked, MASK), present).last_hidden_state[masked]
        logits = functional.linear(self.project(states), self.body.embeddings.word_embeddings.weight)
        log_chances = logits.float().log_softmax(-1)
        bounds = log_chances.detach()[:, RESERVED:].exp().cumsum_(-1)
        drawn = torch.searchsorted(bounds, noise[:, None] * bounds[:, -1:]).squeeze(1)
        return RESERVED + drawn, functional.nll_loss(log_chances, ids[masked])


class DateNetwork(nn.Module):
    """Takes windows of token ids, CLS first, and a mask that is true where they are not padding."""

    patterns: Tensor
    scoring_noise: Tensor

    def __init__(self, settings: DateSettings, vocabulary: int) -> None:
        super().__init__()
        self.settings = settings
        self.body = _electra(settings, vocabulary, settings.layers, settings.width, settings.attention_heads)
        self.rmd_head = _head(settings.width, settings.masks)
        self.rtd_head = _head(settings.width, 1)
        self.generator = (
            MlmGenerator(settings, vocabulary, self.body.embeddings)
            if settings.generator == "mlm"
            else RandomGenerator(vocabulary)
        )
        self.register_buffer("patterns", draw_patterns(settings))
        # Fixed, so that an RMD score depends on the text alone.
        self.register_buffer("scoring_noise", torch.rand(self.patterns.shape))

    def forward(self, ids: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each mask having been applied, and of each token after CLS having been replaced."""
        states = self.body(ids, present).last_hidden_state
        return self.rmd_head(states[:, 0]).float(), self.rtd_head(states[:, 1:]).squeeze(-1).float()

    def corrupt(self, ids: Tensor, present: Tensor, pattern: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each window with the tokens under its pattern drawn anew, and the generator's loss."""
        masked = self.patterns[pattern, : ids.shape[1]] & present
        drawn, loss = self.generator(ids, present, masked, noise[masked])
        return ids.masked_scatter(masked, drawn), loss

    def loss(self, ids: Tensor, present: Tensor) -> Tensor:
        """The joint loss. RMD has nothing to say of the windows that are left uncorrupted.

        The paper corrupts every window. A network that trains well then learns that half of the tokens are
        always false, finds that half in clean text too, and scores all texts alike.
        """
        settings = self.settings
        pattern = torch.randint(settings.masks, (len(ids),)).to(ids.device)
        corrupted, generator_loss = self.corrupt(ids, present, pattern, torch.rand(ids.shape).to(ids.device))
        clean = torch.rand(len(ids)).to(ids.device) < settings.clean_share
        clean[torch.randint(len(ids), ())] = False  # RMD needs at least one window
        corrupted[clean] = ids[clean]
        rmd_logits, rtd_logits = self(corrupted, present)
        tokens = present[:, 1:]
        replaced = (corrupted != ids)[:, 1:][tokens]  # a draw of the same token replaces nothing
        return generator_loss + joint_loss(
            rmd_logits[~clean],
            pattern[~clean],
            rtd_logits[tokens],
            replaced,
            settings.rmd_weight,
            settings.rtd_weight,
        )

    def guess_patterns(self, ids: Tensor, present: Tensor) -> Tensor:
        """Apply every mask in turn: probabilities as [windows, mask applied, mask guessed]."""
        guesses = []
        for index, noise in enumerate(self.scoring_noise[:, : ids.shape[1]]):
            pattern = ids.new_full((len(ids),), index)
            corrupted, _ = self.corrupt(ids, present, pattern, noise.expand(ids.shape))
            guesses.append(self(corrupted, present)[0].softmax(-1))
        return torch.stack(guesses, 1)
