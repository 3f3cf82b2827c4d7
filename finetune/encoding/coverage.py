"""How well a tokenizer reads a text."""

from collections.abc import Sequence

from finetune.data.records import Example
from finetune.encoding.subwords import Subwords
from finetune.messages import say


def warn_of_unknown_text(examples: Sequence[Example], subwords: Subwords) -> None:
    ids = subwords.of_texts([example.text for example in examples[:: max(1, len(examples) // 1000)]])
    share = (ids.values == subwords.unknown).sum() / max(1, len(ids.values))
    if share > 0.1:
        say(
            f"The encoder's tokenizer does not know {share:.0%} of this text, so it will learn little. "
            "Give a --model for the text's language, or FacebookAI/xlm-roberta-base."
        )
