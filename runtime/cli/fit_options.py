"""The options of `fit`, and every check of them that needs no pass over the data."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..arrays import thread_count
from ..checks import whole_number
from ..errors import ActionCodec2Error, warn
from ..kernels import load_native
from ..kernels.project_files import code_files
from ..limits import MAX_HORIZON, MAX_VOCAB_SIZE
from ..pipeline.proposal.tolerances import parse_tolerance
from ..spaces.component import MODES
from ..spaces.presets import _PRESETS
from ..storage.hub import hub_errors
from ..storage.loading import as_folder
from ..storage.manifest import TABLES_NAME, vocabulary_name
from ..storage.ownership import Ownership
from .common import add_backend_argument, add_data_arguments, byte_size, shows_progress

if TYPE_CHECKING:
    from ..fitting.fitter import FitSettings

VOCAB_SIZE, MAX_MEMORY = 2048, 256 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="the codec's folder")
    add_data_arguments(parser)
    add = parser.add_argument_group("what the columns mean").add_argument
    add(
        "--action-space",
        metavar="NAME|FILE",
        help=f"a JSON file such as a saved proposal, or a preset: {', '.join(_PRESETS)} "
        "(default: propose one from the data)",
    )
    add(
        "--mode",
        choices=MODES,
        help="for the proposal: positions, increments or velocities (delta), positions that the "
        "policy will give from the chunk's start (offset), or changes of the increment "
        "(default: absolute or delta if the data makes it plain)",
    )
    add(
        "--tolerance",
        type=parse_tolerance,
        help="the largest error. 0.005 is in each column's unit, after any scale (radians for a "
        "rotation); 0.005,0.005,0.02 gives each column its own; 1%% is a share of each column's "
        "range (default: the action space's own, or 1%%)",
    )
    add = parser.add_argument_group("training").add_argument
    add("--horizon", type=int, metavar="FRAMES", help="in a chunk (default: one second's)")
    add(
        "--vocab-size", type=int, metavar="N", default=VOCAB_SIZE, help="ids (default: %(default)s)"
    )
    add(
        "--max-memory",
        type=byte_size,
        metavar="SIZE",
        default=MAX_MEMORY,
        help="for training, which samples the data to stay within it (default: 256MiB)",
    )
    add("--seed", type=int, default=0, help="chooses the samples (default: %(default)s)")
    add("--threads", type=int, metavar="N", help="-1 for all cores (default: 1)")
    add_backend_argument(add)
    add = parser.add_argument_group("publishing").add_argument
    add("--push", metavar="REPO", help="also push the codec to this Hub repository")
    add("--private", action="store_true", help="make that repository private, if it is new")


def check_numbers(options: argparse.Namespace) -> None:
    whole_number("--vocab-size", options.vocab_size, 1, MAX_VOCAB_SIZE)
    whole_number("--max-memory, in bytes (2GB also works),", options.max_memory, 2**20, 2**62)
    whole_number("--seed", options.seed, 0, 2**64)
    thread_count(options.threads)
    if options.horizon is not None:
        whole_number("--horizon", options.horizon, 1, MAX_HORIZON)


def checked_folder(name: str) -> Path:
    """`--out`, once it is known that a codec can be saved there. Nothing is made."""
    folder = as_folder(name)
    existing = next(
        p for p in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(p)
    )
    if not existing.is_dir():
        raise ActionCodec2Error(f"{existing} is not a folder; give --out another name.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ActionCodec2Error(
            f"Cannot write into {existing}: {error.strerror}. Give --out a writable folder."
        ) from None
    if folder.is_dir():
        files = {name: path.read_bytes() for name, path in code_files().items()}
        Ownership(folder).writable(files | {TABLES_NAME: b"", vocabulary_name(0): b""})
    return folder


def check_push(options: argparse.Namespace) -> None:
    if options.push is None:
        if options.private:
            raise ActionCodec2Error("--private applies to --push REPO; give both or neither.")
        return
    from huggingface_hub import get_token
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    with hub_errors(options.push):
        validate_repo_id(options.push)
    if get_token() is None:
        raise ActionCodec2Error("--push needs a token; set HF_TOKEN or run `hf auth login`.")


def read_settings(options: argparse.Namespace, recorded_fps: float | None) -> FitSettings:
    from ..fitting.fitter import FitSettings

    fps = options.fps or recorded_fps
    if fps is None and options.horizon is None:
        raise ActionCodec2Error(
            "The data does not record its frame rate. Pass --fps, and a chunk is one second "
            "long; or pass --horizon, the frames in a chunk."
        )
    if fps and recorded_fps and abs(fps / recorded_fps - 1) > 0.01:
        warn(f"The data says {recorded_fps:g} fps and --fps says {fps:g}. No frame is resampled.")
    horizon = options.horizon or max(1, round(fps or 0))
    whole_number("A second's frames, the default --horizon,", horizon, 1, MAX_HORIZON)
    load_native(options.backend)
    return FitSettings(
        fps=fps,
        codec_fps=None,
        horizon=horizon,
        stride=max(1, horizon // 10),
        vocab_size=options.vocab_size,
        max_memory=options.max_memory,
        seed=options.seed,
        backend=options.backend,
        threads=thread_count(options.threads),
        progress=shows_progress(options),
    )
