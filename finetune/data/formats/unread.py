"""Layouts that are not read. Each would pass for one that is, with wrong texts or labels, or with none."""

import re

from finetune.data.io import TextFile
from finetune.errors import UserError

# How the file opens, without its blank lines.
_OPENINGS = {
    "XML": r"<\?xml\b|<(?:sentences|Reviews|collection|DOC)>",
    "Weka's ARFF": r"(?:%.*\n)*(?i:@relation)\s",
    "Amazon Comprehend's annotations of other files": r'[" ]*File\W+(?:Line\W+)?Begin Offset\W',
    "SemEval's relations": r'\d+\t".*</e2>.*\n\S+\nComment',
    "aspects, with $T$ in the place of each": r"(?:(?=.*\$T\$).*\n.+\n\S+\n){2}",
}
# What most of its lines are like.
_LINES = {
    "Vowpal Wabbit": r"-?\d[\d.]*( [\d.]+)?( '\S+)? \|[A-Za-z]\w* [^|]*$",
    "LIBSVM, with numbers in place of texts": r"[-+]?\d[\d.,]*( \d+:[-\d.e]+){2,}$",
    "ATIS, with a sentence's tags after its words": r"BOS [^\t]* EOS\t",
    "aspect sentiment triplets": r"[^#]*####\[",
    "bracketed trees": r"\(\S* ?\([^\t]*\)\)$",
    "OpenNLP, with marks around each name": r"[^\t{]*<START[:>]",
    "MUC, with marks around each name": r"[^\t{]*<(?:ENAMEX|TIMEX|NUMEX) ",
}


def refuse_unread_layout(file: TextFile) -> None:
    lines = [line.strip() for line in file.head if line.strip()]
    opening, lines = "".join(f"{line[:1000]}\n" for line in lines[:500]), lines[:50]
    found = [name for name, pattern in _OPENINGS.items() if re.match(pattern, opening)]
    for name, pattern in _LINES.items() if file.suffix != ".csv" else ():
        found += [name] * (2 * sum(bool(re.match(pattern, line[:10_000])) for line in lines) > len(lines))
    if found:
        raise UserError(
            f"{file.name} is in the layout of {found[0]}, which is not read. Write it as JSONL or CSV, with each text"
            " beside its label or its spans."
        )
