"""Real encoders, tiny and random, each with a tokenizer of its own kind that is trained on the spot."""

import io
import json
import string
from pathlib import Path

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

SAMPLES = Path(__file__).parents[1] / "recipes" / "samples"
PACKED = ["bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra", "modernbert"]
IN_ROWS = ["deberta-v2", "mpnet"]
PADDED = ["ernie"]
POSITIONS = 128
BERT_SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
ROBERTA_SPECIALS = {
    "cls_token": "<s>",
    "pad_token": "<pad>",
    "sep_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}


def _words():
    lines = (SAMPLES / "ner" / "train.conll").read_text(encoding="utf-8").splitlines()
    return [line.split("\t")[0] for line in lines if line]


def _wordpiece(specials):
    letters = sorted({*string.printable.strip(), *"".join(_words())})
    common = sorted({word for word in _words() if word.isalpha() and word.islower()})
    pieces = dict.fromkeys([*specials.values(), *letters, *(f"##{letter}" for letter in letters), *common])
    tokenizer = Tokenizer(
        models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token=specials["unk_token"])
    )
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _byte_level(specials):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=[*specials.values()], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([" ".join(_words())], trainer)
    return tokenizer


def _unigram(specials):
    """As in XLM-R, the special tokens are pieces of the vocabulary too."""
    letters = sorted({"▁", *string.printable.strip(), *"".join(_words())})
    common = sorted({f"▁{word if word.islower() else word[0]}" for word in _words() if word.isalpha()})
    pieces = [(token, 0.0) for token in specials.values()] + [(piece, -5.0) for piece in letters + common]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=[*specials].index("unk_token")))
    tokenizer.normalizer = normalizers.Nmt()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


def tokenizer_of(family):
    build = {
        "roberta": _byte_level,
        "modernbert": _byte_level,
        "xlm-roberta": _unigram,
        "camembert": _unigram,
        "deberta-v2": _unigram,
    }
    is_roberta = family in ("roberta", "xlm-roberta", "camembert", "mpnet")
    specials = ROBERTA_SPECIALS if is_roberta else BERT_SPECIALS
    backend = build.get(family, _wordpiece)(specials)
    first, last = specials["cls_token"], specials["sep_token"]
    pair = f"{first} $A {last} {last} $B {last}" if is_roberta else f"{first} $A {last} $B:1 {last}:1"
    ids = [(token, backend.token_to_id(token)) for token in (first, last)]
    backend.post_processor = processors.TemplateProcessing(f"{first} $A {last}", pair, ids)
    names = [
        "input_ids",
        "attention_mask",
        *["token_type_ids"] * (family in ("bert", "ernie", "electra", "deberta-v2")),
    ]
    return transformers.TokenizersBackend(tokenizer_object=backend, model_input_names=names, **specials)


def config_of(family, tokenizer, **changes):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    ids = {
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.cls_token_id,
        "eos_token_id": tokenizer.sep_token_id,
    }
    own = {
        "distilbert": {"hidden_dim": 64},
        "deberta-v2": {
            "relative_attention": True,
            "pos_att_type": ["p2c", "c2p"],
            "type_vocab_size": 2,
            "pooler_hidden_size": 32,
        },
        "modernbert": {
            "local_attention": 8,
            "classifier_pooling": "mean",
            "cls_token_id": tokenizer.cls_token_id,
            "sep_token_id": tokenizer.sep_token_id,
        },
    }.get(family, {})
    settings = sizes | ids | own | {"vocab_size": len(tokenizer), "max_position_embeddings": POSITIONS} | changes
    return transformers.AutoConfig.for_model(family, **settings)


def save_encoder(folder, family, auto=transformers.AutoModel, **changes):
    tokenizer = tokenizer_of(family)
    torch.manual_seed(0)
    auto.from_config(config_of(family, tokenizer, **changes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_sentencepiece_encoder(folder):
    """As DeBERTa-v3 is published: with a sentencepiece model, and no tokenizer.json."""
    model, words = io.BytesIO(), _words()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(words[start : start + 20]) for start in range(0, len(words), 20)),
        model_writer=model,
        vocab_size=600,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    )
    save_encoder(folder, "deberta-v2", vocab_size=620)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    (folder / "spm.model").write_bytes(model.getvalue())
    return folder


def metrics_of(run):
    return json.loads((Path(run) / "metrics.json").read_text())
