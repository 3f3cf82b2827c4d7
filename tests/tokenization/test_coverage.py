"""The choice of the default encoder, and the warning about one that was named."""

from pathlib import Path

import pytest
import yaml
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

import finetune
from finetune.config import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, DataConfig
from finetune.data.load import read_corpus
from finetune.data.types import Example
from finetune.models.loading import default_encoder
from finetune.models.pretrained import load_tokenizer, subword_tokenizer
from finetune.tokenization.tokenizer import SubwordTokenizer, Template, plain_encoder, warn_of_unknown_text
from tests import tiny, toys
from tests.hub_server import Repository

ENGLISH = ["The parcel came late and the box was open", "omg 😂😂 @kj_88 WHERE IS IT http://t.co/x9Zq #fail"]
FRENCH = ["Le colis est arrivé en retard et la boîte était déjà ouverte", "Je voudrais être remboursé dès demain"]
HINDI = ["नगर घर वह वह कल", "घर यह घर वह कुल"]
RUSSIAN = ["Посылка пришла поздно и коробка была открыта", "Верните мне деньги пожалуйста"]
OTHERS = [
    *(FRENCH, HINDI, RUSSIAN),
    ["包裹到得太晚了，箱子也开了", "请把钱退给我"],
    ["Kifurushi kilifika kikiwa kimechelewa", "Tafadhali nirudishie pesa zangu"],
    ["Gói hàng đến muộn và hộp đã bị mở"],
    [*ENGLISH, *RUSSIAN],
]


def examples_of(texts):
    return [Example(text) for text in texts]


def knowing(texts, strips):
    """A tokenizer that has each word of the texts as one piece."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=strips)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=["[UNK]"]))
    return SubwordTokenizer(plain_encoder(tokenizer), Template(()), Template(()), {}, 0)


@pytest.mark.parametrize(
    ("texts", "strips", "is_warned"),
    [
        (HINDI, True, True),
        (HINDI, False, False),
        (["con ma và má tôi mà"], True, True),
        (FRENCH, True, False),
        (["Apple and apple and APPLE"], True, False),
        (["42", "\ud83d"], True, False),
    ],
)
def test_lost_marks_are_reported(capsys, texts, strips, is_warned):
    warn_of_unknown_text(examples_of(texts), knowing([text for text in texts if text != "\ud83d"], strips))
    assert ("strips vowel signs" in capsys.readouterr().err) == is_warned


@pytest.fixture
def encoders(hub, encoder, tmp_path):
    """The two defaults, tiny, on a hub. The multilingual one has learned the Russian words."""
    folder = tiny.save_encoder(tmp_path / "multilingual", "xlm-roberta", vocab_size=2000)
    tokenizer = load_tokenizer(folder)
    tokenizer.add_tokens(" ".join(RUSSIAN).split())
    tokenizer.save_pretrained(folder)
    for name, source in {ENGLISH_ENCODER: encoder("roberta"), MULTILINGUAL_ENCODER: folder}.items():
        hub.repositories[name] = Repository(False, {path.name: path.read_bytes() for path in source.iterdir()})


@pytest.mark.parametrize("model", [None, ENGLISH_ENCODER])
def test_a_run_chooses_by_the_text_or_else_warns(encoders, hub, capsys, tmp_path, model):
    rows = [{"text": text, "label": label} for text, label in zip(RUSSIAN, "ab", strict=True)]
    finetune.train(model=model, train=toys.write(tmp_path / "a.jsonl", rows), epochs=1, out=tmp_path / "run")
    errors, recipe = capsys.readouterr().err, yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    assert recipe["model"] == recipe["provenance"]["identity"]["model"] == (model or MULTILINGUAL_ENCODER)
    assert errors.count(f"The encoder is {MULTILINGUAL_ENCODER}, since") == (model is None)
    assert ("may not know the language" in errors) == (model is not None)
    cache = Path(hub.environment["HF_HUB_CACHE"])
    assert len(list(cache.glob("*/snapshots/*/model.safetensors"))) == 1


def test_english_asks_the_hub_for_one_file_once(encoders, hub):
    assert default_encoder(examples_of(row["text"] for row in toys.rows("classification", 9))) == ENGLISH_ENCODER
    hub.calls.clear()
    assert default_encoder(examples_of(["the of in"])) == ENGLISH_ENCODER
    assert hub.calls == []


@pytest.mark.slow
@pytest.mark.parametrize("texts", [ENGLISH, ["1 2 3"], *OTHERS], ids=lambda texts: texts[-1][:12])
def test_the_real_tokenizers_tell_english_from_the_rest(texts):
    assert default_encoder(examples_of(texts)) == (MULTILINGUAL_ENCODER if texts in OTHERS else ENGLISH_ENCODER)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wnut17/wnut17train.conll", ENGLISH_ENCODER),
        ("ncbi_disease_iobes/train.tsv", ENGLISH_ENCODER),
        ("crossner/music/train.txt", ENGLISH_ENCODER),
        ("ud_fr_sequoia/fr_sequoia-ud-train.conllu", MULTILINGUAL_ENCODER),
        ("hausa_raters/hausa.txt", MULTILINGUAL_ENCODER),
    ],
)
def test_real_data_gets_an_encoder_that_is_not_warned_of(shared_data, capsys, name, expected):
    examples = read_corpus(shared_data / name, DataConfig()).examples
    assert default_encoder(examples) == expected
    warn_of_unknown_text(examples, subword_tokenizer(load_tokenizer(expected)))
    assert "The encoder's tokenizer" not in capsys.readouterr().err
