"""Labelled data, written again in another format."""

import gzip
from contextlib import nullcontext
from pathlib import Path

from finetune.data import sources
from finetune.data.parts import Part
from finetune.data.records import Corpus
from finetune.data.rows import Notes
from finetune.data.schemes import Scheme
from finetune.data.writers import WRITERS
from finetune.errors import UserError
from finetune.messages import say
from finetune.reading import Reading
from finetune.workflows.outputs import lies_in, output_file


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
    if _is_input(out, source, reading):
        raise UserError(f"{out} is the input, or lies in it. Write somewhere else.")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    if out.is_file() and out.stat().st_size and not overwrite:
        raise UserError(f"{out} exists already. Write somewhere else, or give --overwrite.")
    corpus = _everything(source, reading, part)
    notes = Notes()
    with output_file(out) as raw, gzip.open(raw, "wb") if out.suffix == ".gz" else nullcontext(raw) as file:
        for text in WRITERS[form].write(corpus, scheme, notes):
            file.write(text.encode())
    for note in (*corpus.notes, *notes.lines()):
        say(note)
    say(f"Wrote {len(corpus.examples):,} examples to {out}, as {form}.")


def _is_input(out: Path, source: str, reading: Reading) -> bool:
    inputs = [Path(source).expanduser(), *map(Path, reading.labels[:1])]
    if inputs[0].suffix in (".ann", ".txt") and inputs[0].with_suffix(".ann").is_file():  # brat reads both
        inputs += [inputs[0].with_suffix(".ann"), inputs[0].with_suffix(".txt")]
    return any(lies_in(out, path) for path in inputs)


def _format_of(out: Path) -> str:
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    for form, writer in WRITERS.items():
        if suffix in writer.suffixes:
            return form
    raise UserError(f"The name {out} does not say which format to write. Give --format: {', '.join(WRITERS)}.")


def _everything(source: str, reading: Reading, part: Part | None) -> Corpus:
    try:
        return sources.read(source, reading, part, keep_unlabelled=True)
    except sources.Unlabelled:
        if source == "-":  # it cannot be read a second time
            raise
        examples = list(sources.stream(source, reading, part))
        return Corpus(examples, reading.task or "classification", ("Found no labels, so only the texts are written.",))
