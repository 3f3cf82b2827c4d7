import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from finetune.cli.main import main
from finetune.errors import UserError
from finetune.publishing.hub import check_access, push
from tests.hub_server import CONTRIBUTOR_TOKEN, READ_TOKEN, SCOPED_TOKEN, TOKEN, Repository

REPO = "tester/model"
FAULTS = {401: "hf auth login", 403: "may not write", 429: "limits the rate", 500: "on its side", "drop": "broke off"}


@pytest.mark.parametrize("public", [False, True])
def test_a_new_repository_is_private_unless_asked(hub, run, public, capsys):
    assert main(["push", str(run), REPO, *["--public"] * public]) == 0
    assert hub.repositories[REPO].private is not public
    assert capsys.readouterr().out == f"{hub.url}/{REPO}\n"


@pytest.mark.parametrize(("private", "complaint"), [(False, "is public.*Add --public"), (True, "is private")])
def test_an_existing_repository_must_have_the_expected_audience(hub, run, private, complaint):
    hub.repositories[REPO] = Repository(private)
    with pytest.raises(UserError, match=complaint):
        check_access(REPO, public=private)
    with pytest.raises(UserError, match=complaint):
        push(run, REPO, public=private)
    assert hub.repositories[REPO] == Repository(private)
    assert hub.large_files == {}
    check_access(REPO, public=not private)
    push(run, REPO, public=not private)
    assert (hub.repositories[REPO].private, hub.repositories[REPO].commits) == (private, 1)


def test_pushing_the_same_model_again_changes_nothing(hub, run):
    assert push(run, REPO) == push(run, REPO)
    assert hub.repositories[REPO].commits == 1


def test_weights_that_the_repository_ignores_are_no_success(hub, run):
    hub.repositories[REPO] = Repository(files={".gitignore": b"*.safetensors"})
    with pytest.raises(UserError, match=r"did not take crf\.safetensors, model\.safetensors"):
        push(run, REPO)


@pytest.mark.parametrize("repo", ["", "model", "a/b/c", "tester/my model", "tester/", "https://example.org/a/b"])
def test_a_bad_id_is_refused_before_any_call(hub, run, repo):
    with pytest.raises(UserError, match="not a repository's id"):
        check_access(repo, public=False)
    with pytest.raises(UserError, match="not a repository's id"):
        push(run, repo)
    assert hub.calls == []


@pytest.mark.parametrize(("token", "repo"), [(TOKEN, REPO), (TOKEN, "team/model"), (SCOPED_TOKEN, "team/model")])
def test_checking_access_creates_nothing(hub, monkeypatch, token, repo):
    monkeypatch.setenv("HF_TOKEN", token)
    check_access(repo, public=False)
    assert hub.repositories == {}


@pytest.mark.parametrize(
    ("token", "repo", "complaint"),
    [
        ("", REPO, "not logged in"),
        ("hf_revoked", REPO, "does not accept the token"),
        (READ_TOKEN, REPO, "read-only"),
        (SCOPED_TOKEN, REPO, "may not create repositories under tester"),
        (TOKEN, "guests/model", "may not create repositories under guests"),
        (TOKEN, "closed/model", "may not create repositories under closed"),
        (TOKEN, "others/model", "may not create repositories under others"),
        (TOKEN, "guests/existing", "may not write"),
    ],
)
def test_the_check_refuses_what_a_push_would(hub, run, monkeypatch, token, repo, complaint):
    hub.repositories["guests/existing"] = Repository()
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=complaint):
        check_access(repo, public=False)
    with pytest.raises(UserError, match="finetune push"):
        push(run, repo)
    assert hub.repositories == {"guests/existing": Repository()}


@pytest.mark.parametrize(("token", "repo"), [(CONTRIBUTOR_TOKEN, REPO), (TOKEN, "club/model")])
def test_where_whoami_leaves_doubt_the_hub_is_asked(hub, run, monkeypatch, token, repo):
    monkeypatch.setenv("HF_TOKEN", token)
    check_access(repo, public=False)
    assert hub.repositories[repo].private
    push(run, repo)


def test_refused_metadata_is_named_with_the_card(hub, run):
    card = run / "model" / "README.md"
    card.write_text("---\nlicense: Mine\n---\n# A tagger\n")
    with pytest.raises(UserError, match=r'refuses the card.s metadata \("license" is not valid\)') as refusal:
        push(run, REPO)
    assert str(card) in str(refusal.value)
    card.write_text(card.read_text().replace("Mine", "mit"))
    push(run, REPO)


def test_a_hub_that_cannot_be_asked_about_rights_is_checked_by_creating(hub):
    hub.fail("whoami", 404)
    check_access(REPO, public=False)
    assert hub.repositories[REPO].private
    with pytest.raises(UserError, match="403"):
        check_access("others/model", public=False)


def fails_cleanly_and_its_command_recovers(hub, run, capsys, call, fault):
    hub.fail(call, fault)
    assert main(["push", str(run), REPO, "--public"]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.count("error: The push") == 1
    assert FAULTS[fault] in printed.err
    assert TOKEN not in printed.err
    assert hub.calls.count(call) <= 12  # six tries for each of two large files
    assert not any(repository.commits for repository in hub.repositories.values())
    hub.faults.clear()
    program, *arguments = shlex.split(printed.err.splitlines()[-1])
    assert (program, main(arguments)) == ("finetune", 0)
    assert hub.repositories[REPO].files["model.safetensors"] == (run / "model" / "model.safetensors").read_bytes()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("call", ["create", "info", "validate_yaml", "commit"])
def test_a_fault_gives_one_message_and_the_command_to_retry(hub, run, capsys, call, fault):
    fails_cleanly_and_its_command_recovers(hub, run, capsys, call, fault)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("preupload", 401),
        ("lfs_batch", 403),
        ("lfs_put", 403),
        pytest.param("lfs_batch", 429, marks=pytest.mark.slow),
        pytest.param("lfs_put", 500, marks=pytest.mark.slow),
        pytest.param("lfs_put", "drop", marks=pytest.mark.slow),
    ],
)
def test_a_fault_in_the_upload_ends_after_the_clients_retries(hub, run, capsys, call, fault):
    fails_cleanly_and_its_command_recovers(hub, run, capsys, call, fault)


def test_a_connection_that_drops_once_is_retried(hub, run):
    hub.fail("lfs_put", "drop", times=1)
    push(run, REPO)
    assert hub.calls.count("lfs_put") == 3
    assert hub.repositories[REPO].files["model.safetensors"] == (run / "model" / "model.safetensors").read_bytes()


def test_the_command_in_its_own_process_prints_no_traceback(hub, run):
    hub.fail("commit", 500, times=1)
    command = [sys.executable, "-m", "finetune", "push", run, REPO]
    failed, retried = (subprocess.run(command, env=os.environ | hub.environment, capture_output=True) for _ in range(2))
    assert (failed.returncode, retried.returncode) == (2, 0)
    assert b"Traceback" not in failed.stderr
    assert TOKEN.encode() not in failed.stderr + retried.stderr


def push_by_default_route(hub, run, **environment):
    command = [sys.executable, "-m", "finetune", "push", run, REPO]
    return subprocess.run(command, env=os.environ | hub.environment | environment, capture_output=True, text=True)


def test_weights_arrive_whole_through_xet(hub, run):
    weights = run / "model" / "model.safetensors"
    save_file({"noise": np.random.default_rng(0).normal(size=200_001).astype("f4"), "ones": np.ones(99_999)}, weights)
    assert push_by_default_route(hub, run).returncode == 0
    assert "xet_shard" in hub.calls and "lfs_batch" not in hub.calls
    for path in weights.parent.glob("*.safetensors"):
        assert hub.repositories[REPO].files[path.name] == path.read_bytes()


@pytest.mark.parametrize(
    ("call", "cause", "remedy"),
    [("xet_token", "403 (Scripted fault for ***)", "quota"), ("xet_xorb", "answered 403", "HF_HUB_DISABLE_XET=1")],
)
def test_a_refusal_by_xet_keeps_its_cause(hub, run, call, cause, remedy):
    hub.fail(call, 403)
    failed = push_by_default_route(hub, run)
    assert failed.returncode == 2 and cause in failed.stderr and remedy in failed.stderr
    assert TOKEN not in failed.stderr and not hub.repositories[REPO].commits
    assert push_by_default_route(hub, run, HF_HUB_DISABLE_XET="1").returncode == 0
