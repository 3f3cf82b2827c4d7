"""Chain decoding as one call, so that a back end can offer a faster one of the same shape."""

from collections.abc import Callable

from finetune.crf.forward_backward import Posterior
from finetune.crf.viterbi import viterbi
from finetune.decoding.chain import Chain, Floats, Integers

Decoder = Callable[[Floats, Integers, Chain], tuple[Integers, Posterior]]


def decode(emissions: Floats, lengths: Integers, chain: Chain) -> tuple[Integers, Posterior]:
    """The best tags (words,) for emissions (words, tags), and the distribution that scores them."""
    return viterbi(emissions, lengths, chain), Posterior(emissions, lengths, chain)
