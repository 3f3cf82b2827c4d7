"""Chain decoding as one call, so that a back end can offer a faster one of the same shape."""

from collections.abc import Callable

from finetune.decoding.chain import Chain, Floats, Integers
from finetune.decoding.posterior import Posterior
from finetune.decoding.viterbi import viterbi

Decoder = Callable[[Floats, Integers, Chain], tuple[Integers, Posterior]]


def decode(emissions: Floats, lengths: Integers, chain: Chain) -> tuple[Integers, Posterior]:
    """The best tags (words,) for emissions (words, tags), and the distribution that scores them."""
    return viterbi(emissions, lengths, chain), Posterior(emissions, lengths, chain)
