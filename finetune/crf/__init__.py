"""A linear-chain conditional random field: its loss, Viterbi and marginals."""
