"""The exact label that training gives each subword. A subword that is written bare is ignored by the loss."""

from itertools import pairwise

import pytest
import transformers

from finetune.config import Recipe
from finetune.data.types import Example, Span
from finetune.models.pretrained import subword_tokenizer
from finetune.tasks import TASKS
from finetune.tokenization.alignment import WindowConfig
from tests import tiny


def aligned(tokenizer, examples, task="ner", window=64, **settings):
    """The ids and the labels of each window; None where ignored. Only this function knows the package's insides."""
    recipe = Recipe(**settings)
    task = TASKS[task].from_examples(examples, (), recipe)
    dataset = task.encode(
        examples, task.windows(examples, subword_tokenizer(tokenizer), WindowConfig(window, window)), recipe
    )
    ids, bounds = dataset.windows.input_ids.values.tolist(), dataset.windows.input_ids.offsets.tolist()
    labels = [None if label == -100 else task.outputs[label] for label in dataset.labels[0].values.tolist()]
    return [(ids[start:end], labels[start:end]) for start, end in pairwise(bounds)]


def labelled(name, examples, **settings):
    """A line for each window, of subword/LABEL."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name) if "/" in name else tiny.tokenizer_of(name)
    lines = []
    for ids, labels in aligned(tokenizer, examples, **settings):
        pairs = zip(tokenizer.convert_ids_to_tokens(ids), labels, strict=True)
        lines.append(" ".join(f"{subword}/{label}" if label else subword for subword, label in pairs))
    return lines


SENTENCES = [
    Example("Zoë Ng met Al.", spans=(Span(0, 6, "PER"), Span(11, 13, "PER"))),
    Example("Ulm Rio", spans=(Span(0, 3, "LOC"), Span(4, 7, "LOC"))),
]
# Too long for one window. The first ends inside the name, and the second starts inside it, where it goes on.
LONG = Example("we met at the Bank of Ulm today", spans=(Span(14, 25, "ORG"),))
# By tokenizer (WordPiece, byte-level BPE and Unigram: tiny, and then real) and label_all_subwords.
WHOLE = {
    ("bert", False): [
        "[CLS] [UNK]/B-PER N/I-PER ##g me/O ##t A/B-PER ##l ./O [SEP]",
        "[CLS] U/B-LOC ##l ##m R/B-LOC ##i ##o [SEP]",
    ],
    ("bert", True): [
        "[CLS] [UNK]/B-PER N/I-PER ##g/I-PER me/O ##t/O A/B-PER ##l/I-PER ./O [SEP]",
        "[CLS] U/B-LOC ##l/I-LOC ##m/I-LOC R/B-LOC ##i/I-LOC ##o/I-LOC [SEP]",
    ],
    ("roberta", False): [
        "<s> ĠZ/B-PER o Ã « ĠN/I-PER g Ġm/O et ĠAl/B-PER Ġ./O </s>",
        "<s> ĠU/B-LOC l m ĠR/B-LOC i o </s>",
    ],
    ("roberta", True): [
        "<s> ĠZ/B-PER o/I-PER Ã/I-PER «/I-PER ĠN/I-PER g/I-PER Ġm/O et/O ĠAl/B-PER Ġ./O </s>",
        "<s> ĠU/B-LOC l/I-LOC m/I-LOC ĠR/B-LOC i/I-LOC o/I-LOC </s>",
    ],
    ("xlm-roberta", False): [
        "<s> ▁Z/B-PER o <unk> ▁N/I-PER g ▁me/O t ▁A/B-PER l ▁/O . </s>",
        "<s> ▁U/B-LOC l m ▁R/B-LOC i o </s>",
    ],
    ("xlm-roberta", True): [
        "<s> ▁Z/B-PER o/I-PER <unk>/I-PER ▁N/I-PER g/I-PER ▁me/O t/O ▁A/B-PER l/I-PER ▁/O ./O </s>",
        "<s> ▁U/B-LOC l/I-LOC m/I-LOC ▁R/B-LOC i/I-LOC o/I-LOC </s>",
    ],
    ("distilbert/distilbert-base-cased", False): [
        "[CLS] Z/B-PER ##o ##ë Ng/I-PER met/O Al/B-PER ./O [SEP]",
        "[CLS] U/B-LOC ##lm Rio/B-LOC [SEP]",
    ],
    ("distilbert/distilbert-base-cased", True): [
        "[CLS] Z/B-PER ##o/I-PER ##ë/I-PER Ng/I-PER met/O Al/B-PER ./O [SEP]",
        "[CLS] U/B-LOC ##lm/I-LOC Rio/B-LOC [SEP]",
    ],
    ("FacebookAI/roberta-base", False): [
        "<s> ĠZo/B-PER Ã« ĠNg/I-PER Ġmet/O ĠAl/B-PER Ġ./O </s>",
        "<s> ĠUl/B-LOC m ĠRio/B-LOC </s>",
    ],
    ("FacebookAI/roberta-base", True): [
        "<s> ĠZo/B-PER Ã«/I-PER ĠNg/I-PER Ġmet/O ĠAl/B-PER Ġ./O </s>",
        "<s> ĠUl/B-LOC m/I-LOC ĠRio/B-LOC </s>",
    ],
    ("FacebookAI/xlm-roberta-base", False): [
        "<s> ▁Zo/B-PER ë ▁Ng/I-PER ▁met/O ▁Al/B-PER ▁/O . </s>",
        "<s> ▁Ul/B-LOC m ▁Rio/B-LOC </s>",
    ],
    ("FacebookAI/xlm-roberta-base", True): [
        "<s> ▁Zo/B-PER ë/I-PER ▁Ng/I-PER ▁met/O ▁Al/B-PER ▁/O ./O </s>",
        "<s> ▁Ul/B-LOC m/I-LOC ▁Rio/B-LOC </s>",
    ],
}
# By tokenizer, the subwords in a window, and label_all_subwords.
CUT = {
    ("bert", 13, False): [
        "[CLS] we/O me/O ##t at/O the/O B/B-ORG ##a ##n ##k of/I-ORG [SEP]",
        "[CLS] of/I-ORG U/I-ORG ##l ##m today/O [SEP]",
    ],
    ("bert", 13, True): [
        "[CLS] we/O me/O ##t/O at/O the/O B/B-ORG ##a/I-ORG ##n/I-ORG ##k/I-ORG of/I-ORG [SEP]",
        "[CLS] of/I-ORG U/I-ORG ##l/I-ORG ##m/I-ORG today/O [SEP]",
    ],
    ("roberta", 11, False): [
        "<s> Ġwe/O Ġm/O et Ġat/O Ġthe/O ĠB/B-ORG ank Ġof/I-ORG </s>",
        "<s> Ġof/I-ORG ĠU/I-ORG l m Ġto/O day </s>",
    ],
    ("roberta", 11, True): [
        "<s> Ġwe/O Ġm/O et/O Ġat/O Ġthe/O ĠB/B-ORG ank/I-ORG Ġof/I-ORG </s>",
        "<s> Ġof/I-ORG ĠU/I-ORG l/I-ORG m/I-ORG Ġto/O day/O </s>",
    ],
    ("xlm-roberta", 13, False): [
        "<s> ▁we/O ▁me/O t ▁at/O ▁the/O ▁B/B-ORG a n k ▁of/I-ORG </s>",
        "<s> ▁of/I-ORG ▁U/I-ORG l m ▁today/O </s>",
    ],
    ("xlm-roberta", 13, True): [
        "<s> ▁we/O ▁me/O t/O ▁at/O ▁the/O ▁B/B-ORG a/I-ORG n/I-ORG k/I-ORG ▁of/I-ORG </s>",
        "<s> ▁of/I-ORG ▁U/I-ORG l/I-ORG m/I-ORG ▁today/O </s>",
    ],
    ("distilbert/distilbert-base-cased", 9, False): [
        "[CLS] we/O met/O at/O the/O Bank/B-ORG of/I-ORG [SEP]",
        "[CLS] of/I-ORG U/I-ORG ##lm today/O [SEP]",
    ],
    ("distilbert/distilbert-base-cased", 9, True): [
        "[CLS] we/O met/O at/O the/O Bank/B-ORG of/I-ORG [SEP]",
        "[CLS] of/I-ORG U/I-ORG ##lm/I-ORG today/O [SEP]",
    ],
    ("FacebookAI/roberta-base", 9, False): [
        "<s> Ġwe/O Ġmet/O Ġat/O Ġthe/O ĠBank/B-ORG Ġof/I-ORG </s>",
        "<s> Ġof/I-ORG ĠUl/I-ORG m Ġtoday/O </s>",
    ],
    ("FacebookAI/roberta-base", 9, True): [
        "<s> Ġwe/O Ġmet/O Ġat/O Ġthe/O ĠBank/B-ORG Ġof/I-ORG </s>",
        "<s> Ġof/I-ORG ĠUl/I-ORG m/I-ORG Ġtoday/O </s>",
    ],
    ("FacebookAI/xlm-roberta-base", 9, False): [
        "<s> ▁we/O ▁met/O ▁at/O ▁the/O ▁Bank/B-ORG ▁of/I-ORG </s>",
        "<s> ▁of/I-ORG ▁Ul/I-ORG m ▁today/O </s>",
    ],
    ("FacebookAI/xlm-roberta-base", 9, True): [
        "<s> ▁we/O ▁met/O ▁at/O ▁the/O ▁Bank/B-ORG ▁of/I-ORG </s>",
        "<s> ▁of/I-ORG ▁Ul/I-ORG m/I-ORG ▁today/O </s>",
    ],
}


def cases(table):
    return [pytest.param(*key, marks=[pytest.mark.slow] if "/" in key[0] else []) for key in table]


@pytest.mark.parametrize(("name", "label_all_subwords"), cases(WHOLE))
def test_the_label_of_every_subword(name, label_all_subwords):
    assert labelled(name, SENTENCES, label_all_subwords=label_all_subwords) == WHOLE[name, label_all_subwords]


@pytest.mark.parametrize(("name", "window", "label_all_subwords"), cases(CUT))
def test_the_labels_across_a_windows_edge(name, window, label_all_subwords):
    found = labelled(name, [LONG], window=window, label_all_subwords=label_all_subwords)
    assert found == CUT[name, window, label_all_subwords]


def test_in_bioes_a_span_is_opened_and_closed_once():
    assert labelled("bert", [LONG, SENTENCES[1]], window=13, scheme="bioes", label_all_subwords=True) == [
        "[CLS] we/O me/O ##t/O at/O the/O B/B-ORG ##a/I-ORG ##n/I-ORG ##k/I-ORG of/I-ORG [SEP]",
        "[CLS] of/I-ORG U/E-ORG ##l/I-ORG ##m/I-ORG today/O [SEP]",
        "[CLS] U/S-LOC ##l/I-LOC ##m/I-LOC R/S-LOC ##i/I-LOC ##o/I-LOC [SEP]",
    ]


@pytest.mark.parametrize(
    ("label_all_subwords", "expected"),
    [
        (False, "[CLS] N/PROPN ##g '/AUX s in/ADV [SEP]"),
        (True, "[CLS] N/PROPN ##g/PROPN '/AUX s/AUX in/ADV [SEP]"),
    ],
)
def test_a_part_of_speech_is_copied_as_it_is_and_given_words_stay_whole(label_all_subwords, expected):
    example = Example("Ng 's in", tokens=("Ng", "'s", "in"), tags=("PROPN", "AUX", "ADV"))
    assert labelled("bert", [example], task="pos", label_all_subwords=label_all_subwords) == [expected]
