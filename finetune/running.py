"""The settings of every command that runs a saved model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from finetune.config import FastPath, Inference
from finetune.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Prompting(Settings):
    """What only the caller may decide for a prompt file: where the text goes, and what that may cost."""

    endpoint: str | None = setting(None, "The address of an OpenAI-compatible server, with its /v1.")
    key_env: str | None = setting(None, "The name of the environment variable that holds the endpoint's key.")
    llm_model: str | None = setting(None, "The model to ask for, in place of the one that the prompt file names.")
    concurrency: int = setting(4, "Requests that are open at one time.", least=1, most=256)
    max_requests: int = setting(10_000, "Send no more requests than this, retries included.", least=0)
    retries: int = setting(5, "Further tries of a request that meets a passing fault.", least=0, most=100)
    request_timeout: float = setting(300.0, "Seconds to wait for an answer.", least=0.1, most=86_400)
    cache: str | None = setting(None, "The folder that keeps the answers. Unset, ~/.cache/finetune/answers.")


@dataclass(frozen=True, kw_only=True)
class Running(Prompting, Inference):
    @classmethod
    def after(cls, recipe: Inference, failed: Iterable[FastPath] = ()) -> Self:
        """For the model that a recipe has trained: the same device and fast paths, and the precision that it saved."""
        disabled = (*recipe.disable_fast_path, *failed)
        return cls(device=recipe.device, fast_paths=recipe.fast_paths, disable_fast_path=disabled)
