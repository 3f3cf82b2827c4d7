"""A corpus in the plain forms that tests compare."""


def classes(corpus):
    return [(example.text, example.label) for example in corpus.examples]


def entities(corpus):
    return [[(e.text[start:end], label) for start, end, label in e.spans] for e in corpus.examples]


def contents(examples):
    return [(e.text, e.pair, e.tokens, e.label, e.labels, e.value, e.spans, e.tags) for e in examples]


def noted(corpus, words):
    """The one note that holds these words."""
    [note] = [note for note in corpus.notes if words in note]
    return note
