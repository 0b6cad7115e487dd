"""The manual's examples print what its pages show, and its links lead somewhere.

An example is a `python` block directly followed by a `text` block, which holds its output. A
page's examples share their variables. A `python` block with no output is a sketch, and is not run.
"""

import re
import shlex
from collections import Counter
from doctest import ELLIPSIS, OutputChecker
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from markdown_it import MarkdownIt

import actioncodec2
from actioncodec2 import training
from actioncodec2.cli import main
from scripts import build_api_reference

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
COMMAND_PAGES = [ROOT / f"docs/{page}.md" for page in ("command", "report", "token-files")]

# An example that warns would show its reader something that the page does not.
pytestmark = pytest.mark.filterwarnings(
    "error::actioncodec2.ActionCodec2Warning", "ignore:Using the NumPy backend"
)


@cache
def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def examples(page):
    return [(a, b) for a, b in pairwise(blocks(page)) if (a.info, b.info) == ("python", "text")]


def name(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    """As GitHub makes them from headings, with a number after each repeat."""
    seen = Counter()
    for opening, title in pairwise(blocks(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in title.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links(page):
    for block in blocks(page):
        for part in block.children or ():
            if address := part.attrs.get("href") or part.attrs.get("src"):
                yield address


def resolves(page, address):
    url = urlsplit(address)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md" and target.is_file():
        return unquote(url.fragment) in anchors(target)
    return target.exists()


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsys):
    """Runs a page in an empty folder, checks what it prints, and returns its variables."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        variables = {}
        for code, output in examples(page):
            # The blank lines make a traceback give the page's own line numbers.
            line = code.map[0] + 1
            exec(compile("\n" * line + code.content, page, "exec"), variables)
            assert capsys.readouterr().out == output.content, f"{page.name}, line {line}"
        return variables

    with np.printoptions():  # Undoes the pages' calls of set_printoptions.
        yield run


def test_the_tutorial_prints_what_it_shows_and_the_arm_reaches_its_goals(run_examples):
    assert len(examples(TUTORIAL)) == sum(block.info == "python" for block in blocks(TUTORIAL))

    misses, grippers = np.transpose(run_examples(TUTORIAL)["results"])
    assert len(misses) == 4
    assert misses.max() < 0.01
    assert grippers.all()


def test_the_commands_print_what_their_pages_show(run_examples, capsys):
    """They go on from the tutorial's dataset, and from each other."""
    pytest.importorskip("pyarrow")
    run_examples(TUTORIAL)
    for page in COMMAND_PAGES:
        shown = [(a, b) for a, b in pairwise(blocks(page)) if (a.info, b.info) == ("sh", "text")]
        assert shown
        for commands, output in shown:
            for line in commands.content.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
            printed = capsys.readouterr().out
            assert OutputChecker().check_output(output.content, printed, ELLIPSIS), printed
        run_examples(page)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p not in (TUTORIAL, *COMMAND_PAGES)], ids=name
)
def test_examples_print_what_their_page_shows(page, run_examples):
    if any("import torch" in code.content for code, _ in examples(page)):
        pytest.importorskip("torch")  # The `test` extra leaves it out.
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_and_anchors_resolve(page):
    assert [address for address in links(page) if not resolves(page, address)] == []


def test_the_link_check_notices_a_missing_file_or_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `fit` call, again\n\n"
        "[a](#the-fit-call-again) [b](page.md#fit) ![c](gone.png) `[d](code.md)`\n\n"
        "| In a table |\n|---|\n| [e](gone.md) |\n"
    )
    broken = [address for address in links(page) if not resolves(page, address)]
    assert broken == ["page.md#fit", "gone.png", "gone.md"]


def test_the_api_reference_is_current():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    page = build_api_reference.PAGE.read_text("utf-8")
    assert page == build_api_reference.render(), "run python -m scripts.build_api_reference"


def test_the_api_reference_has_every_exported_name():
    listed = {name for names in build_api_reference.SECTIONS.values() for name in names}
    kit = {f"training.{name}" for name in (*training.__all__, *training._NEEDS_TORCH)}
    assert listed == {*actioncodec2.__all__, "ActionLogitsProcessor", *kit}
