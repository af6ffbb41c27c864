"""Networks, their training and their batched inference: the only package that imports torch.

This module and `settings` import no torch. Call `require_neural` before importing any other:

    encoder.SentenceEncoder     a pretrained encoder: texts to unit vectors, and the odd words of a text
    date.DateModel              a transformer trained on the user's text; a `base.TextModel`
    cvdd.CvddModel              attention over frozen word vectors; a `base.TextModel`
    image_encoder.ImageEncoder  a pretrained vision transformer: tiles to vectors, whole and by patch
    e3.E3Model                  a classifier of transformations, trained on the user's pictures
    batching.Batcher            the micro-batching under all of them

Each is safe to share between threads, and is meant to be: one instance serves every partition.
"""

from importlib.util import find_spec

from stream_ad.errors import UserError
from stream_ad.threads import configure_threads

_PACKAGES = ("torch", "transformers", "safetensors", "regex")


def require_neural(needed_by: str) -> None:
    """Readies torch's import. Raises a UserError with the install command if the `neural` extra is absent."""
    if not all(find_spec(package) for package in _PACKAGES):
        raise UserError(
            f"{needed_by} needs the neural extra: run pip install '.[neural]' in the stream-ad checkout"
        )
    configure_threads()  # for programs that use the engine as a library
