"""The code blocks of the hosts' pages, for tests that run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    """Each block's language and text. `page` is a host's name, or a path from the hosts' folder."""
    text = (DOCS / "hosts" / f"{page}.md").read_text("utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def snippet(page, words):
    """The one block that holds these words."""
    (found,) = (text for _, text in blocks(page) if words in text)
    return found
