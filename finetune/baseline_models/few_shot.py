"""A linear head on sentence vectors, from a few labelled texts, the labels' names and unlabelled texts."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from finetune.baseline_models.linear import L2Problem, soft_softmax_loss
from finetune.data.folds import NO_FOLD
from finetune.tokenization.packing import Booleans, Floats, Integers

L2 = 0.03
NAME_PRIOR = 3.0  # a class's weights are drawn to this multiple of its name's vector, and not to zero
MIN_NAME_AUC = 0.65  # names that mean nothing score a half

MAX_UNLABELLED = 20_000  # a sample of this size bounds the search for neighbours, and callers need embed no more
NEIGHBOURS = 10
SPREAD, SPREAD_STEPS = 0.9, 10  # the share of a text's label that comes from its neighbours
SHARPNESS = 3
BALANCE = 0.7  # 1 would force the expected class sizes on the unlabelled texts, whose sizes may differ
OUTLIER_QUANTILE = 0.05
LABEL_WEIGHT = 10  # of a given label, beside a propagated one
PROPAGATED_L2 = 0.3
TWO_ROUNDS_BELOW = 4  # examples and names a class; with more, spreading the labels again gains nothing


class Labelled(NamedTuple):
    vectors: Floats  # (texts, hidden), of length 1
    classes: Integers  # (texts,)

    def where(self, mask: Booleans) -> Self:
        return type(self)(self.vectors[mask], self.classes[mask])


class LinearHead(NamedTuple):
    weights: Floats  # (hidden, classes)
    bias: Floats  # (classes,)

    def logits(self, vectors: Floats) -> Floats:
        logits: Floats = vectors @ self.weights + self.bias
        return logits


class FewShotFit(NamedTuple):
    head: LinearHead
    held_out: Floats | None  # (examples, classes), out-of-fold logits, for the score and the temperature
    uses_names: bool
    uses_unlabelled: bool
    from_labels: LinearHead  # without the unlabelled texts


def name_texts(labels: Sequence[str]) -> dict[int, str]:
    """The words to embed for each class whose name is no code, such as `LABEL_3`, `7` or `B`."""
    spaced = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", label).strip().lower() for label in labels]
    stems = [" ".join(re.sub(r"\d+|\b[a-z]\b", " ", text).split()) for text in spaced]
    counts = Counter(stems)
    return {number: spaced[number] for number, stem in enumerate(stems) if stem and counts[stem] == 1}


def fit_few_shot(
    class_count: int,
    examples: Labelled,
    names: Labelled,
    unlabelled: Floats,
    folds: Integers | None = None,
    seed: int = 0,
) -> FewShotFit:
    """Any of the three sets may be empty, but each class needs an example or a name. A description is one more name.

    With each example's fold, the unlabelled texts are dropped if they make the held-out answers worse.
    """
    uses_names = len(names.classes) > 0 and _name_auc(examples, names) >= MIN_NAME_AUC
    if not uses_names:
        names = names.where(~np.isin(names.classes, examples.classes))
    sizes = np.bincount(np.concatenate([examples.classes, names.classes]), minlength=class_count).astype(np.float32)
    graph = _Graph.of(unlabelled, seed) if len(unlabelled) >= NEIGHBOURS * class_count else None

    heads = _heads(examples, names, sizes, graph)
    if folds is None:
        return FewShotFit(heads[-1], None, uses_names, len(heads) > 1, heads[0])
    held_out = np.zeros((len(heads), len(folds), class_count), np.float32)
    for fold in np.unique(folds[folds != NO_FOLD]):
        is_held = folds == fold
        fitted = _heads(examples.where(~is_held), names, sizes, graph if len(heads) > 1 else None)
        # A fold that is near no unlabelled text has one head, which answers for both.
        held_out[:, is_held] = [head.logits(examples.vectors[is_held]) for head in fitted]
    right = (held_out.argmax(axis=2) == examples.classes).sum(axis=1)
    best = len(heads) - 1 if right[-1] >= right[0] else 0
    return FewShotFit(heads[best], held_out[best], uses_names, best > 0, heads[0])


def _name_auc(examples: Labelled, names: Labelled) -> float:
    """How often a name is nearer to a text of its own class than to another; 1 where there is nothing to compare."""
    from scipy.stats import rankdata

    is_own = examples.classes[:, None] == names.classes
    own = is_own.sum(axis=0)
    pairs = (own * (len(is_own) - own)).sum()
    if not pairs:
        return 1.0
    # Centred, since some texts are near to every name.
    centred = names.vectors - names.vectors.mean(axis=0) if len(names.classes) > 1 else names.vectors
    ranks = rankdata(examples.vectors @ centred.T, axis=0)
    return float((ranks[is_own].sum() - (own * (own + 1) / 2).sum()) / pairs)


class _Graph(NamedTuple):
    """Of the unlabelled texts alone, so that one serves every fold."""

    vectors: Floats
    mean_of_neighbours: sparse.csr_matrix  # (texts, texts)

    @classmethod
    def of(cls, vectors: Floats, seed: int) -> Self:
        from sklearn.neighbors import kneighbors_graph
        from sklearn.preprocessing import normalize

        vectors = vectors[np.random.default_rng(seed).permutation(len(vectors))[:MAX_UNLABELLED]]
        edges = kneighbors_graph(normalize(vectors - vectors.mean(axis=0)), NEIGHBOURS)
        return cls(vectors, normalize(edges + edges.T, "l1").astype(np.float32))

    def spread(self, probabilities: Floats) -> Floats:
        """Label spreading (Zhou et al. 2004), from a guess for every text."""
        spread = probabilities
        for _ in range(SPREAD_STEPS):
            spread = SPREAD * (self.mean_of_neighbours @ spread) + (1 - SPREAD) * probabilities
        return spread


def _heads(examples: Labelled, names: Labelled, sizes: Floats, graph: _Graph | None) -> list[LinearHead]:
    """One from the examples and names and, with a graph, one that also learns the labels propagated from it."""
    vectors, one_hot = np.concatenate([examples.vectors, names.vectors]), np.eye(len(sizes), dtype=np.float32)
    targets = one_hot[np.concatenate([examples.classes, names.classes])]
    targets *= sizes / np.maximum(targets.sum(axis=0), 1)  # or a held-out text's class would always be the lightest
    named = one_hot[names.classes]
    prior = np.zeros((examples.vectors.shape[1], len(sizes)), np.float32)
    if len(named):  # centred, so that a class with no name is at no loss
        prior = NAME_PRIOR * (names.vectors - names.vectors.mean(axis=0)).T @ named / np.maximum(named.sum(axis=0), 1)
    head = _logistic(vectors, targets, L2, prior)
    if graph is None:
        return [head]

    is_kept = _is_near(graph.vectors, vectors, len(examples.classes))
    if not is_kept.any():
        return [head]
    vectors, own_logits = np.concatenate([graph.vectors[is_kept], vectors]), head.logits(graph.vectors)
    student = head
    for _ in range(2 if sizes.mean() < TWO_ROUNDS_BELOW else 1):
        guesses = _balanced(softmax((own_logits + student.logits(graph.vectors)) / 2, axis=1), is_kept, sizes)
        propagated = _balanced(graph.spread(guesses) ** SHARPNESS, is_kept, sizes)[is_kept]
        student = _logistic(vectors, np.concatenate([propagated, LABEL_WEIGHT * targets]), PROPAGATED_L2, prior)
    return [head, student]


def _logistic(vectors: Floats, targets: Floats, l2: float, prior: Floats) -> LinearHead:
    """Logistic regression whose penalty is on the weights' distance from the prior."""
    # Encoders differ in how closely their vectors crowd, and one penalty must suit them all.
    scale = 1 / np.sqrt(max(vectors.var(axis=0).sum(), np.float32(1e-6)))
    scaled, loss = vectors * scale, soft_softmax_loss(targets)
    prior, centre = prior * scale, scaled.mean(axis=0)
    offsets = (scaled - centre) @ prior
    problem = L2Problem(scaled, lambda logits: loss(logits + offsets))
    start = np.zeros((len(prior) + 1, targets.shape[1]), np.float32)
    weights, bias = problem.weights_and_bias(problem.solve(l2, start))
    return LinearHead((weights + prior) * scale, bias - centre @ prior)


def _is_near(unlabelled: Floats, known: Floats, example_count: int) -> Booleans:
    """A text that is farther from the known ones than nearly any example is from the others may be of no class."""
    from sklearn.neighbors import NearestNeighbors

    if not example_count or len(known) < 2:
        return np.ones(len(unlabelled), bool)
    index = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    limit = np.quantile(index.kneighbors()[0][:example_count], 1 - OUTLIER_QUANTILE)
    is_near: Booleans = index.kneighbors(unlabelled)[0][:, 0] <= limit
    return is_near


def _balanced(odds: Floats, is_counted: Booleans, sizes: Floats) -> Floats:
    """Probabilities whose class totals are drawn towards the shares of `sizes`, by Sinkhorn's iteration."""
    odds = odds + 1e-12
    counted, factors = odds[is_counted], np.ones_like(sizes)
    for _ in range(10):
        shares = (1 / (counted @ factors)) @ counted / len(counted)
        factors = (sizes / sizes.sum() / shares) ** BALANCE
    odds *= factors
    probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
    return probabilities
