"""Run a policy for robots on other computers, and for openpi's clients."""

from __future__ import annotations

import argparse
from contextlib import suppress
from typing import Any

from ..checks import whole_number
from ..limits import MAX_CONSENSUS_SAMPLES
from ..serving import PolicyServer, access
from ..serving.messages import library
from .common import say


def _renaming(text: str) -> tuple[str, str]:
    sent, equals, key = text.partition("=")
    if not (sent and equals):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not SENT=KEY, as in images/cam_high=observation.images.top"
        )
    return sent, key


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("serve", help="run a policy as a server", description=__doc__)
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a policy's folder or Hub id")
    add(
        "--host",
        default=access.HOST,
        help=f"any but a loopback one needs a key in {access.KEY_VARIABLE} (default: %(default)s)",
    )
    add("--port", type=int, default=access.PORT, help="0 takes a free one (default: %(default)s)")
    add(
        "--rename",
        metavar="SENT=KEY",
        type=_renaming,
        action="append",
        default=[],
        help="give what clients send as SENT to the policy as KEY, or drop it if KEY is empty",
    )
    add("--samples", type=int, help="the rows that each plan is the consensus of (default: 16)")
    add("--device", default="auto", help="such as cpu or cuda:1 (default: a GPU, if there is one)")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="of the backbone's weights")
    add("--revision", help="the branch, tag or commit on the Hub")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    # A model is slow to load, so all that can be refused without it comes first.
    for module in ("websockets", "msgpack"):
        library(module)
    access.checked_address(options.host, options.port, None)
    serving: dict[str, Any] = {"rename": dict(options.rename)}
    if options.samples is not None:
        samples = whole_number("--samples", options.samples, 1, MAX_CONSENSUS_SAMPLES)
        serving["plan_options"] = {"samples": samples}

    from ..policy import Policy

    given = {name: getattr(options, name) for name in ("dtype", "revision")}
    loading = {name: value for name, value in given.items() if value is not None}
    policy = Policy.from_pretrained(options.policy, device_map=options.device, **loading)
    server = PolicyServer(policy, options.host, options.port, **serving)
    with server, suppress(KeyboardInterrupt):
        say(f"Serving {options.policy} on {policy.device} at {server.url}. Ctrl+C stops it.")
        server.wait()
    return {"url": server.url}
