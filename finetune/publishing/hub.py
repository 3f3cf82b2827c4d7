"""Pushing a model to the hub, in one commit and never to a wider audience than was asked for."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.console import log
from finetune.errors import UserError
from finetune.models.loading import hub_outage, model_folder
from finetune.publishing.files import Upload, gather_upload

if TYPE_CHECKING:
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
_XET_STATUS = r"HTTP status \w+ error \((\d{3})\b"  # Xet's errors have no type and no fields, only these words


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


def push(model: Path, repo: str, *, public: bool = False) -> Upload:
    """Upload a run's model, or a model's folder."""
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
        with _commit_causes(api, repo, model_folder(model) / "README.md"):
            commit = api.create_commit(repo, [*additions, *deletions], commit_message="Upload the model with finetune")
        if stale:
            log(f"Removed an earlier model's files: {', '.join(stale)}")
        # The client skips, without a word, whatever the repository's .gitignore matches.
        if skipped := upload.files.keys() - set(api.list_repo_files(repo, revision=commit.oid)):
            raise UserError(f"The hub did not take {', '.join(sorted(skipped))}. Check the repository's .gitignore.")
        return replace(upload, url=f"{api.endpoint}/{repo}")


def _check_id(repo: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    if repo.count("/") != 1:
        raise UserError(f"{repo!r} is not a repository's id. Give OWNER/NAME, where OWNER is you or your organisation.")
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UserError(f"{repo!r} is not a repository's id. {error}") from None


def _ask_for_access(api: HfApi, repo: str, public: bool) -> None:
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

    account = api.whoami()
    token = account.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        raise UserError(f"The token is read-only. {_LOG_IN}")
    try:
        _checked_revision(api, repo, public)
    except RepositoryNotFoundError:
        owner = repo.split("/")[0]
        if _surely_may_create(account, token, owner.lower()):
            return
        try:
            _open_repository(api, repo, public)  # roles and scopes are many, and only the hub knows what they allow
        except HfHubHTTPError as error:
            if error.response.status_code != 403:
                raise
            raise UserError(
                f"This token of {account['name']} may not create repositories under {owner}{_detail(error)}. "
                "Check the name, your role there and the token's permissions."
            ) from None
    api.auth_check(repo, write=True)


def _surely_may_create(account: dict[str, Any], token: dict[str, Any], owner: str) -> bool:
    organisations = [org["name"] for org in account.get("orgs", []) if org.get("roleInOrg") in ("write", "admin")]
    token_may_write = token.get("role") == "write" or any(
        scope["entity"].get("name", "").lower() == owner and "repo.write" in scope["permissions"]
        for scope in token.get("fineGrained", {}).get("scoped", [])
    )
    return token_may_write and owner in map(str.lower, [account["name"], *organisations])


def _open_repository(api: HfApi, repo: str, public: bool) -> str | None:
    api.create_repo(repo, private=not public, exist_ok=True)  # `private` is ignored where the repository exists
    return _checked_revision(api, repo, public)


def _checked_revision(api: HfApi, repo: str, public: bool) -> str | None:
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


@contextmanager
def _commit_causes(api: HfApi, repo: str, card: Path) -> Iterator[None]:
    """Recovers the causes that the client hides when a commit fails."""
    from huggingface_hub import constants, get_session
    from huggingface_hub.errors import BadRequestError
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

    try:
        yield
    except ValueError as error:
        if not isinstance(error.__cause__, BadRequestError):
            raise
        raise UserError(
            f"The hub refuses the card's metadata{_detail(error.__cause__)}. Correct it at the top of {card}."
        ) from None
    except ConnectionError as error:
        if "/xet-write-token/" in str(error):  # Xet drops the hub's reason, such as a full quota, so ask for it again
            url, headers = f"{api.endpoint}/api/models/{repo}/xet-write-token/main", build_hf_headers(token=api.token)
            hf_raise_for_status(get_session().get(url, headers=headers, timeout=constants.HF_HUB_ETAG_TIMEOUT))
        raise


class _WrongAudience(UserError):
    """Giving the same command again would not help."""


@contextmanager
def _client(repo: str, failure: str, retry: str) -> Iterator[HfApi]:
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
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        return f"The hub answered {status}{_detail(error)}. {_advice(status)}"
    if xet := re.search(_XET_STATUS, str(error)):
        return (
            f"Xet, the hub's storage, answered {xet[1]}. {_advice(int(xet[1]))} If a proxy or a firewall is in its "
            "way, set HF_HUB_DISABLE_XET=1."
        )
    detail = " ".join(str(error).split()).rstrip(".")
    return f"The exchange with the hub broke off ({type(error).__name__}: {detail})."


def _advice(status: int) -> str:
    return {
        401: f"It does not accept the token. {_LOG_IN}",
        403: "The token may not write there. Check the name, the token's permissions and your storage quota.",
        429: "It limits the rate of requests, so wait a few minutes.",
    }.get(status, "The fault is on its side, so wait a few minutes." if status >= 500 else "It refuses the request.")


def _detail(error: HfHubHTTPError) -> str:
    words = " ".join((error.server_message or "").split()).rstrip(".")[:300]
    return f" ({words})" if words else ""


def _command(model: Path, repo: str, public: bool) -> str:
    folder = f"./{model}" if str(model).startswith("-") else str(model)
    return shlex.join(["finetune", "push", folder, repo, *(["--public"] if public else [])])
