"""What people call their columns. Each list is in order of preference."""

import re

NO_LABELS = "none"  # as --label-column: these texts are still to be labelled
WORDS = ("tokens", "words", "token", "word", "form")
TEXTS = (
    *("text", "sentence", "premise", "utterance", "review", "review_text", "comment_text", "tweet", "message"),
    *("content", "body", "document", "question", "query", "comment", "description", "input", "texts", "sentences"),
)
PAIRS = (
    *(("text", "pair"), ("text", "text_pair"), ("premise", "hypothesis"), ("1_string", "2_string")),
    *(("question", "sentence"), ("question", "passage"), ("query", "passage"), ("query", "document")),
    *(
        (stem + first, stem + second)
        for stem in ("text", "sentence", "sent", "question")
        for first, second in (("1", "2"), ("_1", "_2"), ("_a", "_b"))
    ),
)
SCALES = ("score", "similarity", "rating", "stars")
CLASSES = ("label", "labels", "class", "category", "categories", "intent", "sentiment", "target", "topic", "topics")
LABELS = (
    *("spans", "entities", "ents", *CLASSES, "emotion", "ner_tags", "ner", "tags", "tag", "upos", "pos_tags", "pos"),
    *("gold_label", "gold_labels", "gold_spans", "gold_tags", *SCALES),
)

# The words of other columns' names, which a tagger may take for people or places.
OTHERS = (
    *("id", "name", "first", "last", "user", "author", "agent", "customer", "company", "department", "product"),
    *("email", "phone", "address", "city", "state", "region", "country", "date", "time", "timestamp", "url"),
)


def plain_name(name: str) -> str:
    """A column's name without the case, spacing and punctuation that people vary."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def is_identifier(name: str) -> bool:
    """Whether a column numbers rows. One such as label_id numbers classes."""
    match = re.fullmatch(r"(?:(.*)_)?(?:id|idx|index|uuid|guid|hash)|unnamed_\d+", plain_name(name))
    return match is not None and match[1] not in CLASSES


def ends_in_class(name: str) -> bool:
    """Whether a name such as airline_sentiment or label_id says that its column holds classes."""
    words = plain_name(name).split("_")
    return "label" in words or words[-1] in CLASSES


def numbers_sentences(name: str) -> bool:
    """Whether a column beside single words says which sentence each is in."""
    return bool(re.fullmatch(r"(sent|sentence|doc|document)(_?(id|idx|no|nr|num|number|index))?", plain_name(name)))


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+", name))
