"""Small random problems, and their answers by listing every path."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from hypothesis import strategies as st

from finetune.crf.viterbi import Transitions, allowed_transitions
from finetune.data.tag_schemes import tag_set, tags_from_token_spans, token_spans_from_tags

TAGS = {None: tag_set("X", "bioes"), "bio": tag_set("XY", "bio"), "bioes": tag_set("XY", "bioes")}


def is_well_formed(tags, scheme):
    return scheme is None or list(tags) == tags_from_token_spans(token_spans_from_tags(tags), len(tags), scheme)


def random_chain(rng, tags, scale=1.0):
    return Transitions(*(scale * rng.standard_normal(shape, np.float32) for shape in (tags, (tags, tags), tags)))


def path_scores(emissions, paths, chain):
    """(paths,) for paths (paths, words) through one sequence."""
    parts = [
        chain.start[paths[:, :1]],
        emissions[np.arange(len(emissions)), paths],
        chain.transitions[paths[:, :-1], paths[:, 1:]],
        chain.end[paths[:, -1:]],
    ]
    return np.hstack(parts).sum(axis=1, dtype=np.float64)


@dataclass
class Problem:
    scheme: str | None
    emissions: np.ndarray
    lengths: np.ndarray
    learned: Transitions

    @property
    def tags(self):
        return TAGS[self.scheme]

    @property
    def chain(self):
        return self.learned + allowed_transitions(self.tags, self.scheme)

    def sequences(self):
        """For each sequence with words: its rows, its well-formed paths, and their log probabilities."""
        for start, end in pairwise([0, *self.lengths.cumsum()]):
            if end > start:
                every = product(range(len(self.tags)), repeat=end - start)
                paths = np.array([path for path in every if is_well_formed([self.tags[t] for t in path], self.scheme)])
                scores = path_scores(self.emissions[start:end], paths, self.learned)
                yield slice(start, end), paths, scores - np.logaddexp.reduce(scores)


@st.composite
def problems(draw, emission_scales=(0.1, 1, 5, 30, 1000)):
    scheme = draw(st.sampled_from(list(TAGS)))
    lengths = np.array(draw(st.lists(st.integers(0, 3 if scheme == "bioes" else 4), max_size=4)), np.int64)
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    tags = len(TAGS[scheme])
    emissions = draw(st.sampled_from(emission_scales)) * rng.standard_normal((lengths.sum(), tags), np.float32)
    return Problem(scheme, emissions, lengths, random_chain(rng, tags, draw(st.sampled_from([1, 0, 0.2, 20]))))
