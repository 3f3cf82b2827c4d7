"""The encoder of a run that names none."""

from collections.abc import Sequence
from contextlib import suppress

from finetune.config import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from finetune.console import say
from finetune.data.types import Example
from finetune.encoding.subwords import Encode, plain_encoder
from finetune.models.fetch import hub_outage
from finetune.registry import TOKENIZER_FILE
from finetune.tokenization.tokenizer import (
    MOST_FRAGMENTATION,
    fragmentation,
    plain_words,
    sample_texts,
    subwords_per_byte,
)

LEAST_SAVING = 1.1  # What both tokenizers shred alike, such as chemical names, is no other language.


def default_encoder(examples: Sequence[Example]) -> str:
    words, english = plain_words(sample_texts(examples)), _tokenizer(ENGLISH_ENCODER)
    if english is None or (times := fragmentation(words, english)) <= MOST_FRAGMENTATION:
        return ENGLISH_ENCODER
    other = _tokenizer(MULTILINGUAL_ENCODER)
    if other and subwords_per_byte(words, english) < LEAST_SAVING * subwords_per_byte(words, other):
        return ENGLISH_ENCODER
    say(
        f"The encoder is {MULTILINGUAL_ENCODER}, since {ENGLISH_ENCODER} would cut this text {times:.1f} times as "
        "finely as English. --model chooses another."
    )
    return MULTILINGUAL_ENCODER


def _tokenizer(hub_id: str) -> Encode | None:
    """Without the weights. None where the hub does not give it: fetching that encoder will then say why."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tokenizers import Tokenizer

    path = try_to_load_from_cache(hub_id, TOKENIZER_FILE)
    with suppress(Exception):  # the client's errors, and its HTTP library's, share no base class
        if not isinstance(path, str):
            path = hf_hub_download(hub_id, TOKENIZER_FILE, local_files_only=hub_outage(hub_id) is not None)
        return plain_encoder(Tokenizer.from_file(path))
    return None
