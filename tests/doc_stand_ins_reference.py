"""Stand-ins for the reference pages, by the stem of the file name."""

import json
import re
from pathlib import Path

from tests.doc_stand_ins import save_dataset

DOCS = Path(__file__).parent.parent / "docs"


def family_file():
    """The page's own `robots.json`, and a dataset for each of its robots."""
    text = re.search(r"```json\n(.*?)```", (DOCS / "families.md").read_text("utf-8"), re.S)[1]
    Path("robots.json").write_text(text)
    for robot in json.loads(text).values():
        save_dataset(robot["data"])
    return {}


STAND_INS = {"families": family_file}
