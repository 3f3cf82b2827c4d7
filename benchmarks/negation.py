"""The baselines on made reviews in which "not" flips the label. Usage: python -m benchmarks.negation"""

import json
import random
import tempfile
from pathlib import Path

from finetune.cli.main import main as finetune

NEGATED = 0.15  # so a model that is blind to order is right 85% of the time
THINGS = ["the film", "the plot", "this hotel", "our room", "the soup", "the service", "that book", "the ending"]
OPENINGS = ["", "to be honest", "we thought", "in the end", "I felt that", "all in all", "for the price"]
ENDINGS = ["", "this time", "on the whole", "for us", "last night", "in my view", "as it turned out"]
DEGREES = ["very", "really", "so", "that", "too", "especially"]
OPINIONS = {
    "positive": ["good", "great", "lovely", "pleasant", "enjoyable", "impressive"],
    "negative": ["bad", "awful", "boring", "dull", "poor", "disappointing"],
}


def review(rng):
    """A word of degree stands between "not" and the opinion, so pairs of words do not give the answer away."""
    feeling, other = rng.sample(list(OPINIONS), 2)
    is_negated = rng.random() < NEGATED
    claim = ["was not" if is_negated else "was", rng.choice(DEGREES), rng.choice(OPINIONS[feeling])]
    text = " ".join([rng.choice(OPENINGS), rng.choice(THINGS), *claim, rng.choice(ENDINGS)]).strip()
    return text, other if is_negated else feeling


def main():
    rng = random.Random(0)
    reviews = iter(dict(review(rng) for _ in range(8000)).items())  # no text twice
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        data.mkdir()
        for part, size in {"train": 4000, "dev": 500, "test": 2000}.items():
            rows = [json.dumps(dict(zip(("text", "label"), next(reviews), strict=True))) for _ in range(size)]
            (data / f"{part}.jsonl").write_text("\n".join(rows) + "\n", encoding="utf-8")
        finetune(["baselines", "--train", str(data), "--out", f"{folder}/runs"])


if __name__ == "__main__":
    main()
