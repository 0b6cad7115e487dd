"""Runs the code of one page of the manual, in an empty folder and with a loopback Hub.

    python -m tests.doc_runner docs/run.md            # check the page
    python -m tests.doc_runner docs/run.md --write    # also replace the outputs that differ

The `python` and shell blocks run in order and share their variables. A `text` block directly after
one holds its output, in which `...` stands for any text. A page has a process to itself because the
Hub's clients read their settings on import.
"""

import argparse
import contextlib
import io
import os
import shlex
import tempfile
import warnings
from doctest import ELLIPSIS, OutputChecker
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from actioncodec2 import ActionCodec2Warning, cli
from tests import doc_stand_ins
from tests.integrations.pages import NEED_A_HOST
from tests.loopback_hub import TOKEN

ROOT = Path(__file__).parent.parent
SHELLS = ("sh", "bash")


@cache
def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def examples(page):
    """Each block of code that needs no host, with the block of its output or None."""
    hosted = NEED_A_HOST.get(page.stem, ()) if page.parent.name == "hosts" else ()
    for code, after in pairwise([*blocks(page), None]):
        if code.info in ("python", *SHELLS) and not any(words in code.content for words in hosted):
            yield code, after if after and after.info == "text" else None


def commands(code):
    """The words of each command in a shell block."""
    lines = code.content.replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def printed_by(code, page, variables):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if code.info == "python":
            # The blank lines make a traceback give the page's own line numbers.
            exec(compile("\n" * (code.map[0] + 1) + code.content, page, "exec"), variables)
        else:
            for program, *words in commands(code):
                if program == "actioncodec2":  # test_docs.py accounts for the other programs.
                    assert cli.main(words) == 0, f"{page.name}, line {code.map[0] + 1}"
    return printed.getvalue()


def wrong_outputs(page):
    """Each block of output that its code does not print, with what the code does print."""
    variables = doc_stand_ins.variables_for(page, [code.content for code, _ in examples(page)])
    for code, output in examples(page):
        printed = printed_by(code, page, variables)
        if output and not OutputChecker().check_output(output.content, printed, ELLIPSIS):
            yield output, printed
    if check := doc_stand_ins.CHECKS.get(page.stem):
        check(variables)


def rewrite(page, wrong):
    lines = page.read_text("utf-8").splitlines(keepends=True)
    for output, printed in reversed(wrong):
        lines[output.map[0] + 1 : output.map[1] - 1] = [printed]
    page.write_text("".join(lines), "utf-8")


def main():
    parser = argparse.ArgumentParser(description="Run the code of a page of the manual.")
    parser.add_argument("page", type=lambda path: Path(path).resolve())
    parser.add_argument("--write", action="store_true", help="replace the outputs that differ")
    options = parser.parse_args()

    # An example that warns would show its reader something that the page does not.
    warnings.simplefilter("error", ActionCodec2Warning)
    warnings.filterwarnings("ignore", "Using the NumPy backend")
    with doc_stand_ins.hub() as hub, tempfile.TemporaryDirectory() as folder:
        environment = hub.environment(Path(folder, ".hub")) | {"HF_TOKEN": TOKEN}
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        wrong = list(wrong_outputs(options.page))
        os.chdir(ROOT)
    for output, printed in wrong:
        print(f"Line {output.map[0] + 1} shows:\n{output.content}But its code prints:\n{printed}")
    if wrong and options.write:
        rewrite(options.page, wrong)
    return int(bool(wrong))


if __name__ == "__main__":
    raise SystemExit(main())
