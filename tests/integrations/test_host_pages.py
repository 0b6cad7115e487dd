"""The code on the hosts' pages that tests/test_docs.py cannot run, since it needs a host.

openpi and starVLA are not published as packages, so stand-ins make the calls that they make.
scripts/host_round_trip runs the same blocks in the real openpi.
LeRobot's page is run against LeRobot, in test_lerobot_guided.py.
"""

from doctest import ELLIPSIS, OutputChecker
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from actioncodec2 import FastAdapter
from actioncodec2.cli import main
from actioncodec2.integrations.openpi import tokenizer
from scripts.host_round_trip import openpi_run, page
from tests import host_datasets
from tests.adapter.adapters import hosted, refused
from tests.hub_clients import Client
from tests.integrations.pages import snippet
from tests.loopback_hub import LoopbackHub
from tests.text_tokenizers import CharacterPieces

EPISODES = host_datasets.recordings(7)
CHUNKS, STATES = host_datasets.chunks_with_states(EPISODES, 10)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_fit_adapter(*more):
    _, words = page.commands(snippet("openpi", "fit-adapter"))
    Path(words[2]).mkdir(parents=True)
    for index, (actions, states) in enumerate(EPISODES):
        np.savez(Path(words[2], f"episode_{index}.npz"), actions=actions, state=states)
    statistics = Path(words[words.index("--stats") + 1])
    host_datasets.save_statistics(statistics, "openpi", CHUNKS, STATES)
    assert main([*words[1:], *more]) == 0


def executed(page, words, **variables):
    exec(snippet(page, words), variables)
    return variables


def test_fit_adapter_prints_what_its_page_shows(capsys):
    run_fit_adapter()
    printed = capsys.readouterr().out
    assert OutputChecker().check_output(snippet("openpi", "Budget"), printed, ELLIPSIS), printed


def test_the_round_trip_finds_the_pages_commands_and_they_name_its_config():
    statistics, _, train, serve = openpi_run.page_commands(steps=7)
    assert train == page.commands(snippet("openpi", "serve_policy.py"))[0]
    assert statistics[-1] == train[2] == serve[-3]
    assert f'name="{train[2]}"' in openpi_run.page_config(6, Path("base"))
    assert serve[-1] == f"checkpoints/{train[2]}/{train[-1]}/6"


@pytest.mark.parametrize("more", [(), ("--no-anchor",)], ids=len)
def test_openpis_tokenizer_alone_from_the_statistics_to_a_served_chunk(monkeypatch, more):
    run_fit_adapter("--vocab-size=400", *more)
    monkeypatch.setattr(tokenizer, "paligemma_tokenizer", CharacterPieces)
    stand_in = SimpleNamespace(Pi0FASTConfig=partial(SimpleNamespace, max_token_len=250))
    fingerprint = FastAdapter.from_pretrained("my-tokenizer").fingerprint
    given = {"pi0_fast": stand_in, "FINGERPRINT": fingerprint}
    model = executed("openpi", "fast_model_tokenizer=", **given)["model"]
    writer, reader = (
        model.fast_model_tokenizer(model.max_token_len, **model.fast_model_tokenizer_kwargs)
        for _ in range(2)
    )
    chunk, state = (host_datasets.normalised(v, "quantiles")[17] for v in (CHUNKS, STATES))
    tokens, _, _, loss = writer.tokenize("go", state, chunk)
    transform = SimpleNamespace(tokenizer=reader, action_horizon=10, action_dim=model.action_dim)
    given = {"np": np, "self": transform, "data": {"state": state}, "tokens": tokens[loss] * 1.0}
    assert reader.needs_state != bool(more)
    assert np.abs(executed("openpi", "needs_state", **given)["actions"] - chunk).max() <= 0.04


def test_starvlas_page_fills_the_folder_that_it_loads(tmp_path):
    pytest.importorskip("transformers")
    chunks = hosted(7, horizon=16)[0].astype(np.float16)
    executed("starvla", "dataset[index]", dataset=[{"action": c} for c in chunks])
    script = """
    import numpy as np
    from transformers import AutoProcessor
    name = "playground/Pretrained_models/fast"
    tokenizer = AutoProcessor.from_pretrained(name, trust_remote_code=True)
    tokenizer.time_horizon, tokenizer.action_dim = 16, 7
    rows = tokenizer(np.stack(actions))
    assert max(map(max, rows)) < 2048
    assert abs(tokenizer.decode(rows) - np.stack(actions)).max() <= 0.04
    """
    with LoopbackHub() as hub:
        Client(hub, tmp_path).python(
            script, hidden=["actioncodec2", "torch"], actions=[*chunks[:3]]
        )
    with refused("gave no action ids"):
        FastAdapter.from_pretrained("playground/Pretrained_models/fast").decode([None])
