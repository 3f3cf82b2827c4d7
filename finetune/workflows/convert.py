"""Labelled data, written again in another format."""

import gzip
from contextlib import nullcontext
from pathlib import Path

from finetune.console import say
from finetune.data import load as sources
from finetune.data.load import read, stream
from finetune.data.parts import Part
from finetune.data.rows import Notes
from finetune.data.tag_schemes import Scheme
from finetune.data.types import Corpus
from finetune.data.write import WRITERS
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.workflows.outputs import is_input, output_file, require_replaceable


def convert(
    source: str,
    out: Path,
    reading: Reading,
    form: str | None = None,
    scheme: Scheme = "bio",
    part: Part | None = None,
    overwrite: bool = False,
) -> None:
    """Rows without a label are kept, so that texts can go to an annotation tool and come back."""
    form, out = form or _format_of(out), out.expanduser()
    if any(is_input(out, name) for name in (source, *reading.labels[:1])):
        raise UserError(f"{out} is the input, or lies in it. Write somewhere else.")
    require_replaceable(out, overwrite)
    corpus = _everything(source, reading, part)
    notes = Notes()
    with output_file(out) as raw, gzip.open(raw, "wb") if out.suffix == ".gz" else nullcontext(raw) as file:
        for text in WRITERS[form].write(corpus, scheme, notes):
            file.write(text.encode())
    for note in (*corpus.notes, *notes.lines()):
        say(note)
    say(f"Wrote {len(corpus.examples):,} examples to {out}, as {form}.")


def _format_of(out: Path) -> str:
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    for form, writer in WRITERS.items():
        if suffix in writer.suffixes:
            return form
    raise UserError(f"The name {out} does not say which format to write. Give --format: {', '.join(WRITERS)}.")


def _everything(source: str, reading: Reading, part: Part | None) -> Corpus:
    try:
        return read(source, reading, part, keep_unlabelled=True)
    except sources.Unlabelled:
        if source == "-":  # it cannot be read a second time
            raise
        examples = list(stream(source, reading, part))
        return Corpus(examples, reading.task or "classification", ("Found no labels, so only the texts are written.",))
