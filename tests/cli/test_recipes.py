import csv
import dataclasses
import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from benchmarks.time_to_score import SETS
from finetune.config import SPLITS, DataConfig
from finetune.data.formats.frames import is_hub_id
from finetune.data.load import read_corpus, url_set
from finetune.data.store import fingerprint
from finetune.errors import UserError
from finetune.recipe_files import built_in_recipes, load_recipe
from finetune.workflows.splits import read_splits

GITHUB = "https://raw.githubusercontent.com"
# The published numbers of train, dev and test examples, and of labels.
PUBLISHED = {
    "wnut17": (3394, 1009, 1287, 6),
    "ncbi-disease": (5424, 923, 940, 1),
    "snips-slots": (13084, 700, 700, 39),
    "pii": (2500, None, 656, None),
    "ud-pos": (2231, 412, 456, 16),
    "banking77": (10003, None, 3080, 77),
    "goemotions": (43410, 5426, 5427, 28),
    "stsb": (5749, 1500, 1379, 0),
}
LOCAL = {
    **SETS,
    "pii": {"train": "multileg_en"},
    "ud-pos": {"train": "ud_fr_sequoia"},
    "goemotions": {"train": "goemotions", "labels": "goemotions/labels.txt"},
    "stsb": {"train": "stsb"},
}
ON_THE_HUB = ("conll2003", "conll2000", "sst2")


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(tmp_path):
    """The address of a server of tmp_path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def manifest(shared_data):
    """The copy of each pinned URL."""
    with (shared_data / "MANIFEST.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {"/".join([GITHUB, r["repository"], r["commit"], r["path"]]): shared_data / r["file"] for r in rows}


def named_splits(recipe):
    return {part: source for part in SPLITS if (source := getattr(recipe, part))}


def urls_of(recipe):
    return [url for source in named_splits(recipe).values() for url in url_set(source).values() or [source]]


@pytest.mark.parametrize("name", [*PUBLISHED, *ON_THE_HUB])
def test_a_recipe_gives_its_credit_and_leaves_the_schedule_to_the_defaults(name):
    text = built_in_recipes()[name].read_text(encoding="utf-8")
    assert text.startswith("# ")
    assert yaml.safe_load(text).keys() <= {*SPLITS, "model", *(field.name for field in dataclasses.fields(DataConfig))}


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_pinned_url_is_in_the_manifest(name, manifest):
    assert set(urls_of(load_recipe(name, {}))) <= manifest.keys()


@pytest.mark.parametrize("name", PUBLISHED)
def test_urls_and_local_files_give_the_published_data(name, manifest, shared_data, host, tmp_path):
    recipe = load_recipe(name, {})
    for url in urls_of(recipe):
        link = tmp_path / url.removeprefix(GITHUB + "/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(manifest[url])
    served = {part: source.replace(GITHUB, host) for part, source in named_splits(recipe).items()}
    parts = read_splits(dataclasses.replace(recipe, **served))

    train, dev, test, labels = PUBLISHED[name]
    sizes = [len(parts[part].examples) for part in SPLITS]
    assert sizes == ([train, dev, test] if dev else [train - sizes[1], sizes[1], test])
    assert labels in (None, len({label for example in parts["train"].examples for label in example.label_names}))

    local = read_splits(load_recipe(name, {key: shared_data / path for key, path in LOCAL[name].items()}))
    assert [fingerprint(local[part].examples) for part in SPLITS] == [
        fingerprint(parts[part].examples) for part in SPLITS
    ]


@pytest.mark.parametrize(("name", "label"), [("conll2003", "LOC"), ("conll2000", "NP"), ("sst2", "positive")])
def test_a_hub_recipe_takes_the_right_columns(name, label):
    from datasets import Dataset

    recipe = load_recipe(name, {})
    assert all(map(is_hub_id, named_splits(recipe).values()))
    row = {"id": "0", "tokens": ["in", "Oslo"], "chunk_tags": ["O", "B-NP"], "ner_tags": ["O", "B-LOC"]}
    data = Dataset.from_list([{"idx": 0, "sentence": "a fine film", "label": "positive"} if name == "sst2" else row])
    assert read_corpus(data, recipe).examples[0].label_names == {label}


def test_files_in_braces_are_named_by_their_address_without_its_query(host, tmp_path):
    (tmp_path / "seq.in").write_text("in Oslo\nto Lima\n")
    (tmp_path / "seq.out").write_text("O B-LOC\nO B-LOC\n")
    source = host + "/seq.{in,out}?token=secret"
    assert read_corpus(source, DataConfig()).examples[1].where == f"{host}/seq.in, line 2"
    (tmp_path / "seq.out").write_text("O B-LOC\n")
    with pytest.raises(UserError, match=f"{host}/seq.in, line 2 has no partner: {host}/seq.out ends"):
        read_corpus(source, DataConfig())
    with pytest.raises(UserError, match=f"Could not download {host}/seq.tags"):
        read_corpus(host + "/seq.{in,tags}", DataConfig())


@pytest.mark.parametrize("source", ["http://h/{a,../b}", "http://{a,b}/c", "http://h/a?q=/{b,c}", "data/{a,b}.csv"])
def test_only_the_file_name_of_a_url_may_vary(source):
    assert url_set(source) == {}
