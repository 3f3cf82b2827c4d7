"""Models on the hub, by revision and by subfolder."""

import shutil
from pathlib import Path

import pytest
import yaml

import finetune
from finetune import UserError
from finetune.models.loading import POOLING_FILE, fetch
from finetune.recipe_files import pin_revision
from finetune.registry import SENTENCE_ENCODER
from tests import toys
from tests.hub_server import TOKEN, Repository

SAVED = Path(__file__).parents[1] / "saved" / "format-2"


def files_of(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


def move_on(repository, files):
    repository.tag("v1")
    repository.files, repository.commits = files, repository.commits + 1


def recipe_of(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())


@pytest.fixture
def models(hub):
    """The tag v1 holds a tagger, and in small/ a classifier. Since then, they have changed places."""
    tagger, classifier = SAVED / "feature-crf" / "model", SAVED / "naive-bayes" / "model"
    hub.repositories["tester/toy"] = repository = Repository(files=files_of(tagger) | files_of(classifier, "small/"))
    move_on(repository, files_of(classifier) | files_of(tagger, "small/") | files_of(classifier, "small/er/"))
    return repository


@pytest.mark.parametrize(
    ("name", "is_tagger"),
    [("", False), ("@v1", True), ("@SHA", True), ("/small", True), ("/small@v1", False), ("/small/er@main", False)],
)
def test_a_model_is_found_by_revision_and_subfolder(models, name, is_tagger):
    name = "tester/toy" + name.replace("SHA", models.tags["v1"].sha)
    assert (finetune.load(name).task == "ner") == is_tagger
    assert not any(path.is_dir() for path in fetch(name).folder.iterdir())


@pytest.mark.parametrize(("name", "message"), [("@v2", "tester/toy names the newest"), ("/large", "no weights")])
def test_a_missing_revision_or_subfolder_is_one_message(models, name, message):
    with pytest.raises(UserError, match=message):
        finetune.load(f"tester/toy{name}")


@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_gated_model_says_where_to_ask(hub, models, monkeypatch, token):
    models.gated, models.private = True, False
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=f"is a gated model .*restricted.* Ask for access at {hub.url}/tester/toy,"):
        finetune.load("tester/toy/small")
    models.gated = False
    assert finetune.load("tester/toy/small").task == "ner"


def test_a_refused_download_gives_the_hubs_reason(hub, models):
    hub.fail("resolve", 403)
    with pytest.raises(UserError, match=r"\(403: Scripted fault for \*\*\*\)"):
        finetune.load("tester/toy")


def test_a_mistyped_path_is_never_asked_of_the_hub(hub, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAVED / "hmm" / "model", "tester/toys")
    for name in ("tester/toy", "tester/toy/small", "tester/toys@v1", "runs/toy/small", "./other/toy/small"):
        with pytest.raises(UserError, match=r"no folder|no revisions"):
            finetune.load(name)
    assert hub.calls == []
    assert finetune.load("tester/toy/small@main").task == "ner"


def test_a_folder_that_is_only_named_after_the_owner_hides_no_model(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tester").mkdir()
    assert fetch("tester/toy").hub_id == "tester/toy"


def test_a_subfolders_pooling_is_fetched(models):
    models.files |= {"small/modules.json": b"[]", f"small/{POOLING_FILE}": b"{}"}
    assert (fetch("tester/toy/small", pooling=True).folder / POOLING_FILE).is_file()


@pytest.mark.parametrize("key", ["model", "sentence_encoder"])
def test_a_run_records_the_revision_apart_from_the_name(hub, encoder, tmp_path, key):
    hub.repositories["tester/base"] = repository = Repository(files=files_of(encoder(), "small/"))
    move_on(repository, {})
    settings = {"model": "embeddings"} | {key: "tester/base/small@v1"} | ({"epochs": 1} if key == "model" else {})
    finetune.train(train=toys.rows("classification", 20), out=tmp_path, **settings)
    recipe = recipe_of(tmp_path)
    assert recipe[key] == recipe["provenance"]["identity"][key] == "tester/base/small"
    assert recipe["provenance"]["identity"]["model revision"] == repository.tags["v1"].sha
    assert yaml.safe_load((tmp_path / "model" / "README.md").read_text().split("---")[1])["base_model"] == "tester/base"


@pytest.mark.parametrize(
    ("recorded", "edited"),
    [
        ({"model": "a/b"}, {"model": "a/c"}),
        ({"model": "a/b"}, {"model": "a/b@v2"}),
        ({"model": "a/b"}, {"model": "embeddings"}),
        ({"model": "a/b"}, {}),
        ({"model": "embeddings"}, {"model": "embeddings", "sentence_encoder": "a/c"}),
        ({"model": "embeddings", "sentence_encoder": "a/b"}, {"model": "embeddings"}),
        ({"model": "/a/b", "model revision": "f" * 64}, {"model": "/a/b"}),
    ],
)
def test_a_revision_is_not_put_on_another_model(recorded, edited):
    assert pin_revision(edited, {"identity": {"model revision": "f" * 40} | recorded}) == edited


@pytest.mark.parametrize(
    ("repo", "settings"),
    [
        ("tester/base", {"model": "tester/base", "epochs": 1}),
        ("tester/base", {"model": "embeddings", "sentence_encoder": "tester/base"}),
        (SENTENCE_ENCODER, {"model": "embeddings"}),
    ],
)
def test_a_runs_recipe_trains_on_the_recorded_revision(hub, encoder, tmp_path, repo, settings):
    hub.repositories[repo] = repository = Repository(private=False, files=files_of(encoder()))
    first, again, newest = (tmp_path / name for name in ("first", "again", "newest"))
    finetune.train(train=toys.write(tmp_path / "data.jsonl", toys.rows("classification", 20)), out=first, **settings)
    move_on(repository, files_of(encoder("roberta")))
    finetune.train(first / "recipe.yaml", out=again)
    assert recipe_of(again)["provenance"]["identity"]["model revision"] == repository.tags["v1"].sha
    assert files_of(again / "model")["model.safetensors"] == files_of(first / "model")["model.safetensors"]
    key = "sentence_encoder" if settings["model"] == "embeddings" else "model"
    finetune.train(first / "recipe.yaml", out=newest, max_length=16, **{key: repo})
    assert recipe_of(newest)["provenance"]["identity"]["model revision"] == repository.sha
