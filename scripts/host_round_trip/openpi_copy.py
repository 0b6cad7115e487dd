"""A copy of openpi that is small enough for a CPU, and the files that it would download."""

import io
import os
import shutil
import string
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

IMAGE_SIZE, _VOCAB_SIZE = 28, 2400
TASK = "move"
# Each is added to the end of its module, whose own function it replaces.
_SMALL_NETWORKS = {
    "gemma_fast.py": f"""
def get_config(variant):
    return ml_collections.ConfigDict(dict(
        variant=variant, width=64, depth=2, mlp_dim=128, num_heads=4, num_kv_heads=1, head_dim=16,
        norm_eps=1e-6, vocab_size={_VOCAB_SIZE}, scan=True,
    ))
""",
    "siglip.py": """
def decode_variant(variant):
    return dict(width=8, depth=1, mlp_dim=8, num_heads=1, patch_size=(14, 14))
""",
}


def _replace(path: Path, old: str, new: str) -> None:
    if old not in (text := path.read_text("utf-8")):
        raise SystemExit(f"{path} has no {old!r}; use the commit that the page names.")
    path.write_text(text.replace(old, new), "utf-8")


def install(source: Path, folder: Path, config: str) -> None:
    """Copy openpi, add the code of `config`, and make every later process import the copy."""
    for part in ("src", "scripts", "packages"):
        shutil.copytree(source / part, folder / part)
    package, size = folder / "src" / "openpi", f"({IMAGE_SIZE}, {IMAGE_SIZE})"
    for name, function in _SMALL_NETWORKS.items():
        with (package / "models" / name).open("a") as module:
            module.write(function)
    configs, after_the_list = package / "training" / "config.py", "\nif len({config.name"
    _replace(configs, after_the_list, config + after_the_list)
    _replace(configs, "(224, 224)", size)
    _replace(package / "models" / "model.py", "(224, 224)", size)
    # On a CPU, JAX 0.5.3 corrupts donated weights once the code comes from its compilation cache.
    _replace(folder / "scripts" / "train.py", "donate_argnums=(1,)", "donate_argnums=()")
    # openpi's server has no key, and no option to keep it off the network.
    _replace(folder / "scripts" / "serve_policy.py", '"0.0.0.0"', '"127.0.0.1"')

    paths = [str(folder / "src"), str(folder / "packages" / "openpi-client" / "src")]
    sys.path[:0] = paths
    os.environ.update(
        PYTHONPATH=os.pathsep.join([*paths, *filter(None, [os.environ.get("PYTHONPATH")])]),
        OPENPI_DATA_HOME=str(folder / "downloads"),
        HF_LEROBOT_HOME=str(folder / "data"),
        HF_HOME=str(folder / "hub"),
        HF_HUB_OFFLINE="1",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
        JAX_PLATFORMS="cpu",
        # Where openpi's trainer keeps it.
        JAX_COMPILATION_CACHE_DIR=os.path.expanduser("~/.cache/jax"),
    )
    _write_text_tokenizer(folder / "downloads" / "big_vision" / "paligemma_tokenizer.model")


def _write_text_tokenizer(path: Path) -> None:
    """A piece for each character, with PaliGemma's special ids and room for actions at the end."""
    rare, model = [chr(0x4E00 + index) for index in range(_VOCAB_SIZE)], io.BytesIO()
    import_module("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=iter([string.printable] * 9 + rare),
        model_writer=model,
        model_type="char",
        vocab_size=_VOCAB_SIZE,
        character_coverage=1.0,
        normalization_rule_name="identity",
        user_defined_symbols=["\n", "Task", "State", "Action"],
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
    )
    path.parent.mkdir(parents=True)
    path.write_bytes(model.getvalue())


def write_base_checkpoint(folder: Path) -> None:
    """Random weights of the stock model. openpi's own start at zero, from which it cannot learn."""
    import jax
    from flax import nnx
    from openpi.models.pi0_fast import Pi0FASTConfig

    model = nnx.eval_shape(Pi0FASTConfig().create, jax.random.key(0))
    random = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda like: random.normal(0, 0.1, like.shape).astype(np.float32),
        nnx.state(model).to_pure_dict(),
    )
    with import_module("orbax.checkpoint").PyTreeCheckpointer() as checkpointer:
        checkpointer.save(folder / "params", {"params": weights})


def write_dataset(name: str, episodes: Iterable[tuple[Any, Any]]) -> None:
    """Pairs of actions and states, with black images, in the LeRobot format that openpi pins."""
    episodes, black = list(episodes), np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    camera = {"dtype": "image", "shape": black.shape, "names": ["height", "width", "channel"]}
    features = {
        key: {"dtype": "float32", "shape": values.shape[1:], "names": None}
        for key, values in zip(("actions", "state"), episodes[0], strict=True)
    }
    dataset = import_module("lerobot.common.datasets.lerobot_dataset").LeRobotDataset.create(
        name, fps=30, features=features | {"image": camera, "wrist_image": camera}
    )
    for actions, states in episodes:
        for action, state in zip(actions, states, strict=True):
            images = {"image": black, "wrist_image": black}
            dataset.add_frame({"actions": action, "state": state, "task": TASK, **images})
        dataset.save_episode()
