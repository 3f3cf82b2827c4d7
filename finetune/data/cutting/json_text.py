"""Leaving records out of a JSON text, without writing the others anew."""

import json
import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from finetune.errors import UserError


class Member(NamedTuple):
    start: int  # of its key, in an object
    value: int
    end: int


def record_lists(text: str, count: int, is_document: bool, name: str) -> list[list[Member]]:
    """Where the `count` records are: in one list, or in one for each column."""
    values = _members(text, 0, has_keys=False)
    if len(values) > 1 or not is_document:
        lists = [values]
    elif text[values[0].value] == "[":
        lists = [_inside(text, values[0])]
    else:
        outer = _inside(text, values[0])
        inner = [_inside(text, member) for member in outer]
        of_records = [m for m, o in zip(inner, outer, strict=True) if m and text[o.value] + text[m[0].value] == "[{"]
        columns = [members for members in inner if len(members) == count]
        are_columns = all(re.match(r'"\d+"', text[m.start : m.value] or '"0"') for c in columns for m in c)
        lists = of_records if len(of_records) == 1 else columns if columns and are_columns else [outer]
    keys = {tuple(text[member.start : member.value] for member in members) for members in lists}
    if len(keys) > 1 or len(lists[0]) != count:
        raise UserError(f"The records of {name} cannot be taken apart. Run `finetune data convert` to JSONL first.")
    return lists


def keeping(text: str, lists: list[list[Member]], kept: Sequence[bool]) -> str:
    pieces, position = [], 0
    for members in lists:
        between = text[members[0].end : members[1].start] if len(members) > 1 else ""
        pieces += [text[position : members[0].start]]
        pieces += [between.join(text[start:end] for start, _, end in compress(members, kept))]
        position = members[-1].end
    return "".join([*pieces, text[position:]])


def _inside(text: str, member: Member) -> list[Member]:
    opener = text[member.value]
    return _members(text, member.value + 1, has_keys=opener == "{") if opener in "[{" else []


def _members(text: str, position: int, has_keys: bool) -> list[Member]:
    decode, gap = json.JSONDecoder(strict=False).raw_decode, re.compile(r"[\s,:\ufeff]*")

    def after_gap(start: int) -> int:
        match = gap.match(text, start)
        return match.end() if match else start

    members = []
    while text[(start := after_gap(position)) : start + 1] not in "]}":  # nor the end of the text
        value = after_gap(decode(text, start)[1]) if has_keys else start
        position = decode(text, value)[1]
        members.append(Member(start, value, position))
    return members
