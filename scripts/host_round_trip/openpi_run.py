"""The commands of docs/hosts/openpi.md, in a shrunk copy of openpi. Run it in openpi's environment.

The adapter and the statistics come from the whole dataset, and the policy learns one clip of it.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

from actioncodec2 import ActionCodec2Error, FastAdapter, load_episodes

from . import openpi_copy
from .page import block, commands

_NAME, _HORIZON, _CLIP = "pi0_fast_arm", 10, 12
_PROGRAMS = {"python": [sys.executable], "actioncodec2": [sys.executable, "-m", "actioncodec2"]}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m scripts.host_round_trip openpi", description=__doc__
    )
    parser.add_argument("source", type=Path, help="a checkout of openpi, which is only read")
    parser.add_argument(
        "data", type=Path, help="a dataset with states, of at most 7 action columns"
    )
    parser.add_argument("--steps", type=int, default=250, help="default: %(default)s")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to work in and keep")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).resolve()
        _round_trip(options.source, options.data, folder, options.steps)
    print("The round trip passed.")


def page_config(width: int, base: Path) -> str:
    """The page's configuration, for actions of `width` columns and a local base checkpoint."""
    changes = {
        "action_dim=7": f"action_dim={width}, max_token_len=96",
        "gs://openpi-assets/checkpoints/pi0_fast_base": str(base),
        "    weight_loader=": "    num_workers=1,\n    weight_loader=",
    }
    return block("openpi", "TrainConfig(", changes)


def page_commands(steps: int) -> list[list[str]]:
    """Those that compute the statistics, fit, train, and serve the checkpoint of so many steps."""
    fitting = block("openpi", "fit-adapter", {"data/arm": "data/my-lab/arm"})
    return commands(fitting + block("openpi", "serve_policy.py", {"29999": str(steps - 1)}))


def _round_trip(source: Path, data: Path, folder: Path, steps: int) -> None:
    actions, states = _prepare(source, data, folder)
    statistics, fit, train, serve = page_commands(steps)
    train += [
        *("--data.repo-id=my-lab/clip", "--data.assets.asset-id=my-lab/arm"),
        *(f"--num-train-steps={steps}", f"--batch-size={_CLIP}", "--no-wandb-enabled"),
        *("--lr-schedule.warmup-steps=20", f"--lr-schedule.decay-steps={steps}"),
        "--lr-schedule.peak-lr=5e-3",
    ]
    for words in (statistics, fit, train):
        _run(words, folder)
    tolerance = FastAdapter.from_pretrained(folder / "my-tokenizer").tolerance

    # From here on the folder holds other ids, which must never meet the checkpoint.
    _run([*fit, "--scale=7"], folder)
    _check_that_it_cannot_resume(train, folder)
    with _client(serve, folder, states[0]) as client:
        # The policy has seen nothing like these, so only the grammar makes its rows valid.
        for state in np.random.default_rng(0).normal(0, np.abs(states).max(), states.shape):
            _require(np.isfinite(_ask(client, state)).all(), "An unseen state gave no chunk.")
        served = np.array([_ask(client, state) for state in states])
    places = np.minimum(np.arange(_CLIP)[:, None] + np.arange(_HORIZON), _CLIP - 1)
    saved = json.loads((folder / fit[fit.index("--stats") + 1]).read_text())["norm_stats"]
    half = (np.array(saved["actions"]["q99"]) - saved["actions"]["q01"]) / 2
    worst, spread = (np.abs(x / half).max() for x in (served - actions[places], np.ptp(served, 0)))
    print(
        f"{_CLIP} chunks came back with a largest error of {worst:.4f}, in normalised units. The "
        f"tolerance is {tolerance}, and the chunks differ from each other by up to {spread:.2f}."
    )
    _require(worst <= tolerance, "The chunks are not within the tolerance; try more --steps.")
    _require(spread > 2 * tolerance, "One chunk would pass for all; use data with more motion.")

    shutil.rmtree(folder / "my-tokenizer")
    _check_refusals(folder, folder / serve[-1], states[0])


def _prepare(source: Path, data: Path, folder: Path) -> tuple[Any, Any]:
    """Write all that the page's reader would have. Returns the clip's actions and states."""
    recorded = list(load_episodes(data))
    is_usable = all(own.states is not None and own.actions.shape[1] <= 7 for own in recorded)
    _require(is_usable, f"{data} must have at most 7 action columns, and a state for each.")
    episodes = [
        (np.asarray(own.actions, np.float32), np.asarray(own.states, np.float32))
        for own in recorded
    ]
    openpi_copy.install(source, folder, page_config(episodes[0][0].shape[1], folder / "base"))
    openpi_copy.write_base_checkpoint(folder / "base")
    actions, states = episodes[0]
    busiest = int(np.abs(actions[_CLIP:] - actions[:-_CLIP]).sum(1).argmax())
    clip = actions[busiest : busiest + _CLIP], states[busiest : busiest + _CLIP]
    openpi_copy.write_dataset("my-lab/arm", episodes)
    openpi_copy.write_dataset("my-lab/clip", [clip])
    return clip


def _announced(words: list[str]) -> list[str]:
    print("$", *words, flush=True)
    return [*_PROGRAMS[words[0]], *words[1:]]


def _run(words: list[str], folder: Path) -> None:
    subprocess.run(_announced(words), cwd=folder, check=True)


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise SystemExit(complaint)


def _check_that_it_cannot_resume(train: list[str], folder: Path) -> None:
    fingerprint = FastAdapter.from_pretrained(folder / "my-tokenizer").fingerprint
    command = _announced([*train, "--resume", "--num-workers=0"])
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    reason = result.stderr.rpartition("Traceback")[2]
    is_refused = result.returncode and fingerprint in reason
    _require(is_refused, f"A run was not refused for its refitted adapter:\n{reason}")
    print("Refused, as it should be:", reason[reason.rfind("\nValueError") :][:600].strip())


@contextmanager
def _client(serve: list[str], folder: Path, state: Any) -> Iterator[Any]:
    from openpi_client.websocket_client_policy import WebsocketClientPolicy
    from websockets.exceptions import ConnectionClosed

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen(
        _announced([*serve[:2], f"--port={port}", *serve[2:]]), cwd=folder
    ) as server:
        try:
            _wait_for(server, port)
            # The first call compiles, and on a slow CPU that outlasts the socket's keepalive.
            with suppress(ConnectionClosed):
                _ask(WebsocketClientPolicy("127.0.0.1", port), state)
            _wait_for(server, port)
            yield WebsocketClientPolicy("127.0.0.1", port)
        finally:
            server.terminate()


def _wait_for(server: subprocess.Popen[bytes], port: int) -> None:
    """openpi's client would wait for ever for a server that has failed."""
    while not _is_listening(port):
        _require(server.poll() is None, "The server has stopped.")
        time.sleep(1)


def _is_listening(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


def _ask(policy: Any, state: Any) -> Any:
    black = np.zeros((openpi_copy.IMAGE_SIZE, openpi_copy.IMAGE_SIZE, 3), np.uint8)
    images = {"observation/image": black, "observation/wrist_image": black}
    return policy.infer({"observation/state": state, "prompt": openpi_copy.TASK, **images})[
        "actions"
    ]


def _check_refusals(folder: Path, checkpoint: Path, state: Any) -> None:
    from openpi.policies.policy_config import create_trained_policy
    from openpi.training.config import get_config

    from actioncodec2.integrations.openpi import with_adapter

    config = get_config(_NAME)
    longer = replace(config, model=replace(config.model, action_horizon=_HORIZON + 1))
    hurried = with_adapter(config, "my-tokenizer", max_decoding_steps=4)
    _refused("carries no adapter", lambda: create_trained_policy(config, folder / "base"))
    _refused(f"cannot code {_HORIZON + 1}", lambda: create_trained_policy(longer, checkpoint))
    _refused(
        "max_decoding_steps=4", lambda: _ask(create_trained_policy(hurried, checkpoint), state)
    )


def _refused(words: str, call: Callable[[], Any]) -> None:
    try:
        call()
    except ActionCodec2Error as error:
        _require(words in str(error), f"The error does not say {words!r}: {error}")
        print("Refused, as it should be:", error)
    else:
        raise SystemExit(f"No error said {words!r}.")
