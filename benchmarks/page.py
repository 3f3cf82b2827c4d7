"""The measured sections of docs/how-it-works/speed.md."""

import os
import platform
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "how-it-works" / "speed.md"


def processor():
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", described)
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())
    return f"{name[1] if name else platform.machine()}, {threads} thread{'s' if threads > 1 else ''}"


def write_section(name, section):
    """A run replaces only its own section, so a CPU's figures outlive a run on a GPU."""
    start, end, page = f"<!-- {name} -->", f"<!-- end {name} -->", PAGE.read_text(encoding="utf-8")
    block, old = f"{start}\n{section}\n{end}", re.search(f"{start}.*{end}", page, re.DOTALL)
    PAGE.write_text(page.replace(old[0], block) if old else f"{page}\n{block}\n", encoding="utf-8")
