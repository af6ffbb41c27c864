"""Loading from a model hub or a folder: safetensors only, and never the model's own code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer, PreTrainedModel
from transformers.utils import logging
from transformers.utils.hub import cached_file

from stream_ad.errors import UserError
from stream_ad.neural.devices import choose_device, to_array
from stream_ad.neural.quantized import quantize
from stream_ad.neural.settings import InferenceSettings, Precision
from stream_ad.neural.training import IsolatedRng

# The defaults. A change on the hub would otherwise reset the state and spoil trained models.
_PINNED = {
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
}


def load_tokenizer(name: str) -> Tokenizer:
    with _loading(name) as (source, revision):
        loaded = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        tokenizer: Tokenizer = loaded.backend_tokenizer
        if len(loaded) <= len(loaded.all_special_tokens):
            raise ValueError("it has no tokenizer files")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # a "[SEP]" in a user's text is only text
    return tokenizer


def load_network(name: str) -> PreTrainedModel:
    # Layers that the file lacks, such as an unused pooler, are filled at random.
    with _loading(name) as (source, revision), IsolatedRng(0, torch.device("cpu")).active():
        network, report = AutoModel.from_pretrained(
            source,
            revision=revision,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise ValueError(f"its weights lack {missing[0]}")
    loaded: PreTrainedModel = network.get_encoder() if network.config.is_encoder_decoder else network
    return loaded.requires_grad_(False)


def load_json(name: str, file: str) -> Any:
    """A JSON file of the model, or None if it has none."""
    with _loading(name) as (source, revision):
        path = cached_file(source, file, revision=revision, _raise_exceptions_for_missing_entries=False)
        return json.loads(Path(path).read_bytes()) if path else None


@contextmanager
def _loading(name: str) -> Iterator[tuple[str, str]]:
    """Yields the folder or the hub's name, and the revision: `name@revision` gives one."""
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise UserError(f"cannot load the pretrained model {name}: there is no such folder")
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    source, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    try:
        yield source, revision or _PINNED.get(source, "main")
    except Exception as error:  # the hub client and the loaders share no base class
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot load the pretrained model {name}: {cause}") from error


def device_for(inference: InferenceSettings, precision: Precision) -> torch.device:
    return choose_device("cpu" if precision == "int8" else inference.device)


def apply_precision(network: PreTrainedModel, usage: str, precision: Precision) -> str:
    """Brings the network to its precision. Returns a fingerprint of the weights, and not of their name."""
    digest = hashlib.sha256(usage.encode())
    for name, weights in sorted(network.named_parameters()):
        if not name.startswith("pooler."):
            digest.update(to_array(weights.flatten()[:: 1 + weights.numel() // 1024]).tobytes())
    if precision == "int8":
        quantize(network)
        digest.update(b"int8")
    return digest.hexdigest()[:16]
