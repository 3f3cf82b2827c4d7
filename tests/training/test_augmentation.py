from itertools import pairwise

import numpy as np
import pytest

import finetune
from finetune import UserError
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.tag_schemes import token_spans_from_tags
from finetune.training.augmentation import AugmentedDataset
from tests import tiny, toys
from tests.tasks.test_unknown_tags import encoded


@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_mentions_keep_their_types_and_the_rest_its_place(scheme):
    rows, tokenizer = toys.rows("ner", 60), tiny.tokenizer_of("bert")
    task, dataset = encoded(read_corpus(rows, DataConfig()).examples, scheme=scheme)
    augmented = AugmentedDataset(dataset, task, tokenizer.mask_token_id, 64, seed=0)
    batch, swapped, words = augmented.batch(np.arange(60), step=3), [], []
    for row, (first, last), end in zip(rows, pairwise(batch.word_offsets), batch.cu_seqlens[1:], strict=True):
        edges = [*batch.first_subwords[first:last], end - 1]
        found = [tokenizer.decode(batch.input_ids[a:b]).replace(" ##", "") for a, b in pairwise(edges)]
        tags = [task.outputs[tag] for tag in batch.labels[0].values[edges[:-1]]]
        for new, old in zip(token_spans_from_tags(tags), token_spans_from_tags(row["tags"]), strict=True):
            name = " ".join(found[new.start : new.end])
            assert new.label == old.label
            if "MASK" not in name:
                assert name in {"PER": toys.PEOPLE, "LOC": toys.PLACES}[old.label]
                swapped.append(name != " ".join(row["tokens"][old.start : old.end]))
        outside = (
            [word for word, tag in zip(*side, strict=True) if tag == "O"] for side in ((found, tags), row.values())
        )
        assert all(new in (old, "[MASK]") for new, old in zip(*outside, strict=True))
        words += found
    assert np.mean(swapped) == pytest.approx(0.4 * 0.75, abs=0.1)  # a quarter of the swaps bring the same name
    assert np.mean(["MASK" in word for word in words]) == pytest.approx(0.1, abs=0.04)
    alone = augmented.batch(np.array([59]), step=3).input_ids
    assert alone.tolist() == batch.input_ids[batch.cu_seqlens[-2] :].tolist()


def test_it_is_on_for_few_examples_and_refused_where_it_cannot_be_had(toy_run, encoder, tmp_path):
    assert "augment: true" in (toy_run("ner") / "recipe.yaml").read_text()
    with pytest.raises(UserError, match="Leave augment unset"):
        finetune.train(model=encoder(), train=toys.rows("nested", 9), augment=True, out=tmp_path)


@pytest.mark.parametrize(("augment", "first_scored"), [(True, 6), (False, 2)])
def test_an_augmented_run_scores_dev_from_halfway(encoder, tmp_path, augment, first_scored):
    data = {"train": toys.rows("ner", 32), "dev": toys.rows("ner", 4, 1)}
    finetune.train(model=encoder(), **data, epochs=6, augment=augment, out=tmp_path)
    assert tiny.metrics_of(tmp_path)["training"]["dev_scores"][0]["step"] == first_scored
