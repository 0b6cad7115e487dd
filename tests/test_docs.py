"""The manual's code runs and prints what its pages show, and its links lead somewhere.

doc_runner.py runs a page, and doc_stand_ins.py has what the pages take for granted.
"""

import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from importlib.metadata import metadata
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

import actioncodec2
from actioncodec2 import training
from scripts import build_api_reference
from tests.doc_runner import ROOT, SHELLS, blocks, commands, examples
from tests.integrations.pages import NEED_A_HOST, snippet

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
# The API reference holds signatures, which are made from the code.
WITH_CODE = [page for page in PAGES if page != build_api_reference.PAGE and any(examples(page))]
# The packages that the `test` extra leaves out, and the code that needs each.
OPTIONAL = {"torch": r"torch|\bmodel\b|\bPolicy\b", "accelerate": "Trainer", "peft": "peft"}
# Commands of other programs: where each is run, and the words there that show it.
RUN_ELSEWHERE = {
    r"pip install .*": (".ci/*", "pip install"),
    r"pytest -n auto": (".ci/run", "pytest -n auto"),
    r"\.ci/run": (".ci/run", "All checks"),
    r"(\.ci/\w+)": (".ci/run", r"\1"),
    r"python -m (?:benchmarks|examples|scripts|tests)\.(?:\w+\.)*(\w+).*": (
        "tests/**/test_*.py",
        r"(import|benchmarks|examples|scripts|tests)\\b.*\\b\1\\b",
    ),
}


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


def run_page(page):
    command = [sys.executable, "-m", "tests.doc_runner", page]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def is_run(words):
    if words[0] == "actioncodec2":
        return True
    for pattern, (files, evidence) in RUN_ELSEWHERE.items():
        if match := re.fullmatch(pattern, " ".join(words)):
            texts = (path.read_text("utf-8") for path in ROOT.glob(files) if path.is_file())
            return any(re.search(match.expand(evidence), text) for text in texts)
    return False


def shell_commands(page):
    return [words for code, _ in examples(page) if code.info in SHELLS for words in commands(code)]


@pytest.mark.parametrize("page", WITH_CODE, ids=name)
def test_a_pages_code_runs_and_prints_what_it_shows(page):
    source = "".join(code.content for code, _ in examples(page) if code.info == "python")
    for package, pattern in OPTIONAL.items():
        if re.search(pattern, source):
            pytest.importorskip(package)
    result = run_page(page)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nprint(1 + 1)\n```\n\n```text\n3\n```\n", "But its code prints:\n2"),
        ("```python\nrobot.fly()\n```\n", "no attribute 'fly'"),
        ("```sh\nactioncodec2 inspect ./gone\n```\n", "page.md, line 1"),
    ],
    ids=["output", "python", "shell"],
)
def test_a_wrong_example_fails(tmp_path, text, complaint):
    (tmp_path / "page.md").write_text(text)
    result = run_page(tmp_path / "page.md")
    assert result.returncode == 1
    assert complaint in result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_block_escapes_being_run(page):
    languages = {block.info for block in blocks(page) if block.type in ("fence", "code_block")}
    assert languages <= {"python", *SHELLS, "text", "console", "json", "toml"}
    assert [words for words in shell_commands(page) if not is_run(words)] == []


def test_a_command_that_nothing_runs_is_noticed():
    assert not is_run(["make", "robot"])
    assert not is_run(["python", "-m", ".".join(["benchmarks", "absent"[::-1]])])


@pytest.mark.parametrize("host", NEED_A_HOST)
def test_each_block_that_needs_a_host_is_run_by_the_hosts_tests(host):
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/integrations/*.py"))
    for words in NEED_A_HOST[host]:
        assert snippet(host, words)
        assert f'("{host}", "{words}"' in tests


def test_the_extras_that_the_pages_install_exist():
    installs = [" ".join(words) for page in PAGES for words in shell_commands(page)]
    named = ",".join(re.findall(r"\.\[([\w,]+)\]", " ".join(installs))).split(",")
    assert set(named) <= set(metadata("actioncodec2").get_all("Provides-Extra"))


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
    kit = {f"training.{name}" for name in (*training.__all__, "ModelAids")}
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    for folder in ("policy", "control", "serving"):
        kit |= {f"{folder}.{name}" for name in import_module(f"actioncodec2.{folder}").__all__}
    assert listed == {*actioncodec2.__all__, "ActionLogitsProcessor", *kit}
