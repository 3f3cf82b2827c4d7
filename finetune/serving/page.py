"""The page on which to try a text. It is public, so it says nothing of the model but the shape of its input."""

import base64
import hashlib
from pathlib import Path
from string import Template


def render_page(takes_pairs: bool | None, needs_token: bool) -> tuple[str, str]:
    """The HTML, and a content security policy that allows only its own script and style."""
    html, script, style = (Path(__file__).with_suffix(end).read_text("utf-8") for end in (".html", ".js", ".css"))
    page = Template(html).substitute(
        script=script,
        style=style,
        pair="hidden" if takes_pairs is False else "data-needed" if takes_pairs else "",
        token="" if needs_token else "hidden",
    )
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return page, policy


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
