"""A random-weight BERT-base and made-up text of realistic lengths, so that timing needs no network."""

import itertools
import json
import string

import numpy as np

VOCABULARY = 28996  # bert-base-cased's
TYPES = ["PER", "ORG", "LOC", "MISC"]
TAGS = ["O", *(f"{prefix}-{name}" for name in TYPES for prefix in "BI")]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ENDINGS = [f"{digit}{letter}" for digit in string.digits for letter in string.ascii_lowercase]
ENTITY_SHARE = 0.17  # of words, as in CoNLL-2003
# Where the published base model differs from its family's default configuration.
BASE_SIZES = {
    "bert": {},
    "mpnet": {"max_position_embeddings": 514},
    "deberta-v2": {  # DeBERTa-v3-base
        **{"vocab_size": 128100, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12},
        **{"intermediate_size": 3072, "relative_attention": True, "position_buckets": 256, "share_att_key": True},
        **{"norm_rel_ebd": "layer_norm", "pos_att_type": ["p2c", "c2p"], "position_biased_input": False},
    },
}


def stems():
    spelled = map("".join, itertools.product("bcdfgklmnprst", "aeiou", "bcdfgklmnprst", "aeiou", "lmnrstx"))
    return list(itertools.islice(spelled, VOCABULARY - len(SPECIALS) - len(ENDINGS)))


def texts(kind, count, seed=0):
    """Rows of tokens and tags. Sentences have 21 subwords on average, with news text's long tail; documents 400."""
    rng, words = np.random.default_rng(seed), stems()
    zipf = 1 / np.arange(1, len(words) + 1)
    if kind == "sentences":
        lengths = np.clip(rng.gamma(1.75, 8.1, count).round(), 1, 100).astype(int)
    else:
        lengths = np.clip(rng.normal(320, 90, count).round(), 60, 360).astype(int)
    drawn = iter(rng.choice(len(words), lengths.sum(), p=zipf / zipf.sum()))
    rows = []
    for length in lengths:
        tokens = [words[next(drawn)] + (rng.choice(ENDINGS) if rng.random() < 0.33 else "") for _ in range(length)]
        tags = [f"B-{rng.choice(TYPES)}" if rng.random() < ENTITY_SHARE else "O" for _ in tokens]
        rows.append({"tokens": tokens, "tags": tags})
    return rows


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def tagged(rows, tokenizer, numbers):
    """A word's label goes to its first subword."""
    encoded, features = tokenizer([row["tokens"] for row in rows], is_split_into_words=True, truncation=True), []
    for number, row in enumerate(rows):
        words = encoded.word_ids(number)
        pairs = zip([None, *words], words, strict=False)
        labels = [-100 if word in (None, before) else numbers[row["tags"][word]] for before, word in pairs]
        features.append({"input_ids": encoded["input_ids"][number], "labels": labels})
    return features


def save_tagger(folder, family="bert", **sizes):
    """The head's bias is set so that spans are as frequent as in real text, since building them takes time too."""
    import torch
    import transformers

    pieces = [*SPECIALS, *stems(), *(f"##{ending}" for ending in ENDINGS)]
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)}, model_max_length=512)
    torch.manual_seed(0)
    settings = {"vocab_size": len(pieces), "id2label": dict(enumerate(TAGS))} | BASE_SIZES[family] | sizes
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    batch = tokenizer([" ".join(row["tokens"]) for row in texts("sentences", 24)], padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch).logits[batch.attention_mask.bool()]
        model.classifier.bias[0] = (logits[:, 1:].amax(1) - logits[:, 0]).quantile(1 - ENTITY_SHARE)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
