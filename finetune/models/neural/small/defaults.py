"""The size and the schedule of each small network."""

import dataclasses
from typing import NamedTuple

from finetune.config import Recipe
from finetune.models.neural.small.network import Design

USUAL_ITEMS = 10_000
FEWEST_EPOCHS, MOST_EPOCHS = 3, 30

_STEMS = ("word", "start3", "start5", "end3")
_SPELLING = ("word", "shape", "start3", "start5", "end1", "end2", "end3", "end4")


class Defaults(NamedTuple):
    design: Design
    learning_rate: float
    batch_size: int  # for USUAL_ITEMS
    epochs: int  # likewise

    def filling(self, recipe: Recipe, items: int) -> Recipe:
        """The recipe with its schedule set. More data takes larger batches and fewer passes."""
        growth = items / USUAL_ITEMS
        usual = {
            "learning_rate": self.learning_rate,
            "batch_size": 8 * max(1, round(self.batch_size * growth**0.5 / 8)),
            "epochs": min(max(round(self.epochs / growth**0.5), FEWEST_EPOCHS), MOST_EPOCHS),
            "patience": 0,  # at so high a rate, the gains come as it falls
        }
        return dataclasses.replace(recipe, **{key: value for key, value in usual.items() if vars(recipe)[key] is None})


# By the model's name, and whether it tags words.
DEFAULTS = {
    ("fasttext", False): Defaults(Design((*_STEMS, "bigram"), 64, 64, 0.3), 2e-2, 128, 8),
    ("cnn", False): Defaults(Design(_STEMS, 64, 256, 0.3), 5e-3, 64, 12),
    ("bilstm", False): Defaults(Design(_STEMS, 64, 256, 0.3), 1e-2, 64, 10),
    ("bilstm", True): Defaults(Design(_SPELLING, 64, 192, 0.3), 1e-2, 48, 8),
}
