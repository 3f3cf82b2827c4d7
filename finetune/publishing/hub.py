"""Pushing a model to the hub, in one commit and never to a wider audience than was asked for."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.console import log
from finetune.errors import UserError
from finetune.models.loading import hub_outage
from finetune.publishing.files import Upload, gather_upload

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."


def plan(model: Path, repo: str) -> Upload:
    """What a push would send. It needs no token and no network."""
    _check_id(repo)
    upload = gather_upload(model, repo)
    if upload.vocabulary:
        log(f"The vocabulary, {upload.vocabulary}, holds words of the training text, which its users can read.")
    return upload


def check_access(repo: str, *, public: bool) -> None:
    """Fail now, before training, if a push to `repo` would be refused."""
    from huggingface_hub.errors import HfHubHTTPError

    _check_id(repo)
    with _client(repo, f"Cannot push to {repo}.", "Then give the command again, or train without push_to.") as api:
        try:
            _ask_for_access(api, repo, public)
        except HfHubHTTPError as error:
            if error.response.status_code != 404:
                raise
            _open_repository(api, repo, public)  # a hub that cannot be asked about rights shows them by creating


def push(model: Path, repo: str, *, public: bool = False) -> str:
    """Upload a run's model, or a model's folder, and return the repository's URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    upload = plan(model, repo)
    if upload.left_out:
        log(f"Not sent: {', '.join(upload.left_out)}")
    retry = f"The model on disk is unchanged. To try again:\n  {_command(model, repo, public)}"
    with _client(repo, f"The push to {repo} failed.", retry) as api:
        revision = _open_repository(api, repo, public)
        stale = upload.stale(api.list_repo_files(repo, revision=revision))
        log(f"Pushing {len(upload.files)} files to the {'public' if public else 'private'} repository {repo}.")
        additions = [CommitOperationAdd(name, content) for name, content in upload.files.items()]
        deletions = [CommitOperationDelete(name) for name in stale]
        commit = api.create_commit(repo, [*additions, *deletions], commit_message="Upload the model with finetune")
        if stale:
            log(f"Removed an earlier model's files: {', '.join(stale)}")
        # The client skips, without a word, whatever the repository's .gitignore matches.
        if skipped := upload.files.keys() - set(api.list_repo_files(repo, revision=commit.oid)):
            raise UserError(f"The hub did not take {', '.join(sorted(skipped))}. Check the repository's .gitignore.")
        return f"{api.endpoint}/{repo}"


def _check_id(repo: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    if repo.count("/") != 1:
        raise UserError(f"{repo!r} is not a repository's id. Give OWNER/NAME, where OWNER is you or your organisation.")
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UserError(f"{repo!r} is not a repository's id. {error}") from None


def _ask_for_access(api: "HfApi", repo: str, public: bool) -> None:
    from huggingface_hub.errors import RepositoryNotFoundError

    account = api.whoami()
    token = account.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        raise UserError(f"The token is read-only. {_LOG_IN}")
    try:
        _checked_revision(api, repo, public)
    except RepositoryNotFoundError:
        owner = repo.split("/")[0]
        if not _may_create(account, token, owner.lower()):
            raise UserError(
                f"This token of {account['name']} may not create repositories under {owner}. "
                "Check the name, your role there and the token's permissions."
            ) from None
    else:
        api.auth_check(repo, write=True)


def _may_create(account: dict[str, Any], token: dict[str, Any], owner: str) -> bool:
    organisations = [org["name"] for org in account.get("orgs", []) if org.get("roleInOrg") != "read"]
    if token.get("role") == "fineGrained":
        scopes = token.get("fineGrained", {}).get("scoped", [])
        return any(
            scope["entity"].get("name", "").lower() == owner and "repo.write" in scope["permissions"]
            for scope in scopes
        )
    return owner in map(str.lower, [account["name"], *organisations])


def _open_repository(api: "HfApi", repo: str, public: bool) -> str | None:
    api.create_repo(repo, private=not public, exist_ok=True)  # `private` is ignored where the repository exists
    return _checked_revision(api, repo, public)


def _checked_revision(api: "HfApi", repo: str, public: bool) -> str | None:
    """The repository's latest commit, provided that its audience is the one that the user expects."""
    info = api.model_info(repo, revision="main")
    if not info.private and not public:
        raise _WrongAudience(
            f"{repo} is public, so anyone could download the model. "
            "Add --public (`public: true` in a recipe) if you mean that, or choose another name."
        )
    if info.private and public:
        raise _WrongAudience(
            f"{repo} is private, and making it public would publish its whole history. Leave out --public "
            f"(`public` in a recipe), or first make it public at {api.endpoint}/{repo}/settings."
        )
    return info.sha


class _WrongAudience(UserError):
    """Giving the same command again would not help."""


@contextmanager
def _client(repo: str, failure: str, retry: str) -> Iterator["HfApi"]:
    """The hub's client. Whatever goes wrong while it is in use becomes one message, without the token."""
    from huggingface_hub import HfApi, get_token

    token = get_token()
    if not token:
        raise UserError(f"{failure} You are not logged in to the hub. {_LOG_IN} {retry}")
    try:
        if outage := hub_outage(repo):
            raise outage
        yield HfApi(token=token)
    except _WrongAudience:
        raise
    except Exception as error:  # the client, its HTTP library and Xet share no narrower class
        raise UserError(f"{failure} {_explain(error)} {retry}".replace(token, "***")) from None


def _explain(error: BaseException) -> str:
    from huggingface_hub.errors import HfHubHTTPError

    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, RuntimeError) and error.__cause__:  # the client's wrapper round a large file's failure
        return _explain(error.__cause__)
    if not isinstance(error, HfHubHTTPError):
        detail = " ".join(str(error).split()).rstrip(".")
        return f"The exchange with the hub broke off ({type(error).__name__}: {detail})."
    status = error.response.status_code
    advice = {
        401: f"It does not accept the token. {_LOG_IN}",
        403: "The token may not write there. Check the name, the token's permissions and your storage quota.",
        429: "It limits the rate of requests, so wait a few minutes.",
    }.get(status, "The fault is on its side, so wait a few minutes." if status >= 500 else "It refuses the request.")
    detail = " ".join((error.server_message or "").split()).rstrip(".")[:300]
    return f"The hub answered {status}{f' ({detail})' if detail else ''}. {advice}"


def _command(model: Path, repo: str, public: bool) -> str:
    folder = f"./{model}" if str(model).startswith("-") else str(model)
    return shlex.join(["finetune", "push", folder, repo, *(["--public"] if public else [])])
