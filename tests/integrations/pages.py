"""The code blocks of the hosts' pages, for tests that run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
# Words from each block that test_host_pages.py, jax_cases.py or test_lerobot_guided.py runs.
NEED_A_HOST = {
    "openpi": [
        "TrainConfig(",
        "fit-adapter",
        "serve_policy.py",
        "fast_model_tokenizer=",
        "needs_state",
        "if constraint",
        "sample_kwargs",
    ],
    "starvla": ["dataset[index]"],
    "lerobot": [
        "--policy.codec",
        "--inference.type=rtc",
        "lerobot-eval",
        "lerobot-policy-server",
        "--policy.type=pi0_actioncodec2",
        "ActionCodec2ProcessorStep(",
    ],
}


def blocks(page):
    """Each block's language and text. `page` is a host's name."""
    text = (DOCS / "hosts" / f"{page}.md").read_text("utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def snippet(page, words):
    """The one block that holds these words."""
    (found,) = (text for _, text in blocks(page) if words in text)
    return found
