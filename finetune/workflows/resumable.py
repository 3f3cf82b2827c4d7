"""An output that is written batch by batch, so that a command that was killed can go on where it stopped."""

import json
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from xxhash import xxh3_64_hexdigest, xxh3_128

from finetune.errors import UserError, is_out_of_memory


class PartialOutput:
    """Two hidden files beside `out`: the bytes so far, and a state that says how many of them count.

    The state is replaced in one step, after the bytes are written. It holds digests, and no text or path.
    """

    file: BinaryIO

    def __init__(self, out: Path) -> None:
        self.out = out.expanduser().resolve()  # a link stays a link
        stem = f".{self.out.name[:40]}.{xxh3_64_hexdigest(bytes(self.out.relative_to(self.out.parent)))[:8]}"
        self.path, self.state, self._draft, self._lock = (
            self.out.with_name(f"{stem}.{suffix}") for suffix in ("partial", "json", "next", "lock")
        )
        self.batches = 0  # that are written
        self._digest = xxh3_128()
        self._inputs: Mapping[str, str | None] = {}

    @contextmanager
    def opened(self, inputs: Mapping[str, str | None], overwrite: bool) -> Iterator[Self]:
        """`inputs` has a digest of each thing that the bytes depend on, or None where it has none."""
        self._inputs = inputs
        self.out.parent.mkdir(parents=True, exist_ok=True)
        with self._locked():
            if overwrite:
                self.state.unlink(missing_ok=True)
            state = self._earlier_state()
            with self.path.open("a+b") as self.file:
                if self.out.exists():
                    shutil.copymode(self.out, self.path)
                self._rewind(state)
                try:
                    yield self
                except BaseException as error:
                    if not self.state.exists() or _would_recur(error):
                        self._discard()
                    raise
            self._discard()

    def add(self, batch: bytes) -> None:
        self.file.write(batch)
        self.file.flush()
        self._digest.update(batch)
        self.batches += 1
        if None not in self._inputs.values():
            written = {"batches": self.batches, "bytes": self.file.tell(), "digest": self._digest.hexdigest()}
            self._draft.write_text(json.dumps({"inputs": self._inputs, **written}))
            self._draft.replace(self.state)

    def finish(self) -> None:
        """The bytes become `out`."""
        self.file.close()
        self.path.replace(self.out)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lock = FileLock(self._lock, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another command is writing {self.out}. Wait for it, or give another --out.") from None
        try:
            yield
        finally:
            lock.release()
            self._lock.unlink(missing_ok=True)

    def _earlier_state(self) -> dict[str, Any] | None:
        try:
            state: dict[str, Any] = json.loads(self.state.read_bytes())
        except FileNotFoundError, ValueError:
            return None
        if not self.path.exists():  # it was killed between its last two steps
            return None
        if changed := [name for name, digest in self._inputs.items() if digest != state["inputs"].get(name)]:
            raise UserError(
                f"An earlier command stopped partway through {self.out}, and since then the {' and the '.join(changed)}"
                " changed. Give the same again to go on, or --overwrite to start again."
            )
        return state

    def _rewind(self, state: Mapping[str, Any] | None) -> None:
        """To the end of the last whole batch. After a power cut the bytes may not be what the state says."""
        self.file.seek(0)
        while state and (block := self.file.read(min(1 << 20, state["bytes"] - self.file.tell()))):
            self._digest.update(block)
        if state and self._digest.hexdigest() == state["digest"]:
            self.batches = state["batches"]
        else:
            self.state.unlink(missing_ok=True)
            self._digest.reset()
            self.file.seek(0)
        self.file.truncate()

    def _discard(self) -> None:
        self.file.close()
        for path in (self.state, self._draft, self.path):
            path.unlink(missing_ok=True)


def _would_recur(error: BaseException) -> bool:
    """A fault in the input does. A lack of memory or of disk may not."""
    cause = error.__cause__
    is_lack = cause is not None and (isinstance(cause, BrokenExecutor) or is_out_of_memory(cause))
    return isinstance(error, UserError) and not is_lack
