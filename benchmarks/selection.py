"""Learning curves of `label select` and of random sampling, on public data whose gold is hidden until it is chosen.

python -m benchmarks.selection DATA_FOLDER [--dev] [--svg docs/reference/selection.svg] [--vectors FILE.npy]

Every model has its default regularisation and no dev data, so that it sees no label but those that are counted.
"""

import argparse
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from finetune.baseline_models import taggers
from finetune.baseline_models.bag_of_words import fit_head
from finetune.baseline_models.linear import LinearModel
from finetune.config import DataConfig, Recipe
from finetune.data.load import read_corpus
from finetune.data.types import Corpus, Example
from finetune.labelling.active_learning import select_examples
from finetune.metrics.score import score
from finetune.models.base import Model
from finetune.models.train_records import TrainInputs
from finetune.tasks.sequence_classification import Classification

SIZES = (300, 550, 800, 1050, 1300, 1650, 2000)
SEEDS = (0, 1, 2)
COLOURS = {"selected": "#1f6fd0", "random": "#c8651b"}


class Study(NamedTuple):
    title: str
    pool: list[Example]
    held_out: list[Example]
    fit: Callable[[list[Example]], Model]


Curves = dict[str, np.ndarray]  # by method: (seeds, sizes, 2), the score and the words labelled


def read(path: Path) -> list[Example]:
    return read_corpus(path, DataConfig()).examples


def sentence_vectors(texts: list[str], cache: Path | None) -> np.ndarray:
    if cache and cache.exists():
        return np.load(cache)
    from finetune.baseline_models.sentence_embeddings import Pooling, SentenceVectors
    from finetune.config import DeviceConfig
    from finetune.models.device import Hardware
    from finetune.models.loading import fetch_encoder
    from finetune.models.pretrained import load_transformer, max_input_length

    folder = fetch_encoder(Recipe(model="embeddings")).folder
    transformer, _ = load_transformer(folder, per_token=True)
    pooling = Pooling.of(folder, max_input_length(transformer), None)
    vectors = SentenceVectors(folder, transformer, pooling, Hardware.choose(DeviceConfig()))(texts)
    if cache:
        np.save(cache, vectors)
    return vectors


def banking77(folder: Path, on_dev: bool, cache: Path | None) -> Study:
    """The model is `embeddings`, but each text is encoded once for all the rounds."""
    pool, test = read(folder / "train.csv"), read(folder / "test.csv")
    texts = [example.text for example in pool + test]
    vectors, recipe = dict(zip(texts, sentence_vectors(texts, cache), strict=True)), Recipe(model="embeddings")

    def features(texts: Sequence[str]) -> np.ndarray:
        return np.stack([vectors[text] for text in texts])

    def fit(examples: list[Example]) -> Model:
        inputs = TrainInputs(recipe, None, Corpus(examples, "classification"), [], None)
        task = Classification.from_examples(examples, (), recipe)
        return fit_head(LinearModel, inputs, task, features, features([example.text for example in examples]))[0]

    random.Random(0).shuffle(pool)
    return Study("Banking77, accuracy", *((pool[2000:], pool[:2000]) if on_dev else (pool, test)), fit)


def ncbi(folder: Path, on_dev: bool) -> Study:
    def fit(examples: list[Example]) -> Model:
        return taggers.fit_feature_crf(
            TrainInputs(Recipe(model="feature-crf"), None, Corpus(examples, "ner"), [], None)
        ).model

    held_out = read(folder / ("devel.tsv" if on_dev else "test.tsv"))
    return Study("NCBI disease, span F1", read(folder / "train.tsv"), held_out, fit)


def selected(study: Study, seed: int) -> Iterator[tuple[list[Example], Model]]:
    rest, labelled, model = study.pool, [], None
    for size in SIZES:
        hidden = [replace(example, label=None, spans=None) for example in rest]
        chosen = {one.position for one in select_examples(hidden, size - len(labelled), model, labelled, seed)}
        assert len(labelled) + len(chosen) == size
        labelled = labelled + [rest[at] for at in sorted(chosen)]
        rest = [example for at, example in enumerate(rest) if at not in chosen]
        yield labelled, (model := study.fit(labelled))


def sampled(study: Study, seed: int) -> Iterator[tuple[list[Example], Model]]:
    drawn = random.Random(seed).sample(study.pool, SIZES[-1])
    return ((drawn[:size], study.fit(drawn[:size])) for size in SIZES)


def measure(study: Study) -> Curves:
    def point(labelled: list[Example], model: Model) -> tuple[float, int]:
        figure = score(model.task, study.held_out, list(model.stream(study.held_out))).headline[1]
        return 100 * figure, sum(len(example.text.split()) for example in labelled)

    methods = {"selected": selected, "random": sampled}
    return {
        name: np.array([[point(*step) for step in method(study, seed)] for seed in SEEDS])
        for name, method in methods.items()
    }


def table(title: str, curves: Curves) -> str:
    lines = [title, "", "| Labels | Selected | Random | Words, selected | Words, random |", "|---:" * 5 + "|"]
    for at, size in enumerate(SIZES):
        scores = [f"{runs[:, at, 0].mean():.1f} ± {runs[:, at, 0].std(ddof=1):.1f}" for runs in curves.values()]
        words = [f"{runs[:, at, 1].mean():,.0f}" for runs in curves.values()]
        lines.append(f"| {' | '.join([f'{size:,}', *scores, *words])} |")
    goal, means = curves["random"][:, -1, 0].mean(), curves["selected"][:, :, 0].mean(axis=0)
    reached = next((f"{size:,}" for size, mean in zip(SIZES, means, strict=True) if mean >= goal), "none of these")
    return "\n".join([*lines, "", f"Selection reaches random sampling's {goal:.1f} at {reached} labels.", ""])


def panel(title: str, curves: Curves) -> Iterator[str]:
    means = {name: runs[:, :, 0].mean(axis=0) for name, runs in curves.items()}
    low, high = int(np.min([*means.values()]) // 5 * 5), int(np.max([*means.values()]) // 5 * 5 + 5)

    def x(size: float) -> str:
        return f"{np.interp(size, (SIZES[0], SIZES[-1]), (40, 335)):.0f}"

    def y(figure: float) -> str:
        return f"{np.interp(figure, (low, high), (200, 35)):.1f}"

    yield f'<text x="40" y="20" font-weight="bold">{title}</text>'
    for tick in range(low, high + 1, 5):
        yield f'<path d="M40 {y(tick)}H335" stroke="#e4e4e4"/><text x="18" y="{y(tick)}" dy="4">{tick}</text>'
    yield from (f'<text x="{x(size)}" y="217" text-anchor="middle">{size}</text>' for size in SIZES)
    yield '<text x="188" y="234" text-anchor="middle">labels</text>'
    yield f'<path d="M40 {y(means["random"][-1])}H335" stroke="{COLOURS["random"]}" stroke-dasharray="3"/>'
    for row, (name, figures) in enumerate(means.items()):
        points = " ".join(f"{x(size)},{y(figure)}" for size, figure in zip(SIZES, figures, strict=True))
        yield f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" stroke-width="2"/>'
        yield f'<text x="280" y="{178 + 15 * row}" fill="{COLOURS[name]}">{name}</text>'


def chart(results: dict[str, Curves]) -> str:
    size = f'width="{360 * len(results)}" height="244"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    lines.append(f'<rect {size} fill="white"/>')
    for column, (title, curves) in enumerate(results.items()):
        lines += [f'<g transform="translate({360 * column})">', *panel(title, curves), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds banking77/ and ncbi_disease_iobes/")
    parser.add_argument("--dev", action="store_true", help="score on dev data, to choose a method by")
    parser.add_argument("--svg", type=Path, help="draw the curves here")
    parser.add_argument("--vectors", type=Path, help="keep Banking77's sentence vectors here between runs")
    arguments = parser.parse_args()
    results = {}
    for study in (
        banking77(arguments.data / "banking77", arguments.dev, arguments.vectors),
        ncbi(arguments.data / "ncbi_disease_iobes", arguments.dev),
    ):
        results[study.title] = measure(study)
        print(table(study.title, results[study.title]), flush=True)
    if arguments.svg:
        arguments.svg.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
