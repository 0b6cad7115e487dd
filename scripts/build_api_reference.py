"""Writes docs/api.md from the signatures and docstrings of the public names.

python -m scripts.build_api_reference
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
_INTRODUCTION = """\
# API reference

This page lists everything that `actioncodec2` exports. A name or method that is not here serves the
library itself and may change. `python -m scripts.build_api_reference` makes the page from the
docstrings. An entry that links to a page is shortened, and `help()` shows all of it.

In shapes, B counts the chunks in a batch, T the frames in a chunk and D the columns of an action.
Actions and states are in the units of your data. [The glossary](glossary.md) explains the other
words.
"""
# Each heading's names, and for a class the members that users may rely on.
SECTIONS: dict[str, dict[str, str]] = {
    "The codec": {
        "ActionCodec2": "fit encode decode __call__ batch_decode decode_prefix final_first_order "
        "token_features library "
        "measure_error evaluate for_action_space executor stream grammar logits_processor "
        "max_tokens_for_horizon save_pretrained push_to_hub from_pretrained action_space backend "
        "codec_fps vocab_size pad_token_id fingerprint fit_summary",
        "DecodedBatch": "",
        "FitSummary": "",
        "Evaluation": "",
        "ActionCodec2Error": "",
        "ActionCodec2Warning": "",
    },
    "Action spaces": {
        "ActionSpace": "infer to_dict from_dict components names width tolerances",
        "Linear": "",
        "Rotation": "",
        "Levels": "",
        "print_action_spaces": "",
    },
    "Datasets": {
        "load_episodes": "",
        "EpisodeSource": "has_states",
        "Episode": "",
        "propose_action_space": "",
        "Proposal": "",
        "evaluate": "",
        "Report": "to_dict",
    },
    "Generation": {
        "IdMap": "appended reversed_tail to_model to_codec build_labels",
        "ActionLogitsProcessor": "decode prompt_length max_new_tokens",
        "sample": "",
        "Penalties": "",
        "Grammar": "initial mask fill_bitmask advance is_complete is_truncated front",
        "GrammarState": "tokens",
        "ActionStream": "push finish abort rollback replan tokens frames truncated current_state "
        "previous_first_order",
    },
    "The control loop": {
        "control.Controller": "step reset close ticks held_ticks clamped_ticks",
        "control.PlanTerms": "",
        "serving.RemotePolicy": "act close",
        "serving.PolicyServer": "wait close",
        "Executor": "begin next_frame drop_plans ticks clamped last_command",
        "Plan": "push finish play extend fail abort streamer tokens ended truncated dropped "
        "current_state previous_first_order",
    },
    "Several robots": {
        "CodecFamily": "fit join encode decode logits_processor token_features save_pretrained "
        "push_to_hub from_pretrained vocab_size fingerprint",
    },
    "The policy": {
        "policy.Policy": "from_backbone add_adapter collate forward act plan terms sample "
        "log_probs save_pretrained push_to_hub from_pretrained export",
        "policy.Samples": "",
        "policy.ActionModule": "batch forward logits loss write",
    },
    "The training kit": {
        "training.MixedDataset": "",
        "training.ChunkDataset": "wrap",
        "training.ChunkCollator": "__call__ prompts",
        "training.ModelAids": "embeddings output_weights forward",
        "training.DecoderState": "__call__ start step size",
        "training.consensus": "",
    },
    "In place of FAST": {
        "FastAdapter": "fit __call__ decode save_pretrained push_to_hub from_pretrained vocab_size "
        "grammar logits_processor stream token_features "
        "terminator_id time_horizon action_dim state_dim tolerance on_cut fingerprint",
    },
    "The token layer alone": {
        "fit_sparse_vocabulary": "",
        "SparseLayout": "slots atom_count",
        "SparseVocabulary": "encode_batch decode_batch to_dict from_dict save_pretrained "
        "from_pretrained layout lookahead vocab_size",
        "SparseGrammar": "",
    },
}
# The classes that users construct. The others come from a call.
_CONSTRUCTED = (
    "ActionCodec2 ActionSpace Linear Rotation Levels IdMap Penalties FastAdapter SparseLayout "
    "SparseGrammar training.ChunkDataset training.ChunkCollator training.ModelAids "
    "training.DecoderState policy.ActionModule control.Controller serving.RemotePolicy "
    "serving.PolicyServer"
)
# Names that a page explains. Only the first paragraph of their docstrings is repeated here.
_EXPLAINED_ON = {
    "action-spaces.md": "Linear Rotation Levels",
    "datasets.md": "load_episodes",
    "generation.md": "IdMap ActionLogitsProcessor Grammar ActionStream",
    "families.md": "CodecFamily",
    "hosts/fast.md": "FastAdapter",
    "method.md": "SparseLayout SparseVocabulary",
}


def _call(name: str, function: Any) -> str:
    """The signature without annotations, since the docstring gives the shapes."""
    empty, signature = inspect.Parameter.empty, inspect.signature(function)
    bare = [p.replace(annotation=empty) for p in signature.parameters.values() if p.name != "self"]
    return f"`{name}{signature.replace(parameters=bare, return_annotation=empty)}`"


def _prose(name: str, thing: Any) -> str:
    """The docstring, with each "Args:" or "Attributes:" section as a list."""
    text = inspect.getdoc(thing)
    if not text:
        raise ValueError(f"{name} is public, and has no docstring.")

    def as_list(section: re.Match[str]) -> str:
        lines = ["Attributes:", ""] if section[1] == "Attributes" and "Args:" in text else []
        for entry in re.sub(r"\n {8,}", " ", section[2]).splitlines():
            names, _, meaning = entry.strip().partition(": ")
            lines.append(f"- `{names.replace(', ', '`, `')}`: {meaning}")
        return "\n".join(lines) + "\n"

    return re.sub(r"^(Args|Attributes):\n((?: {4}.*\n?)+)", as_list, text, flags=re.M).strip()


def _entry(name: str, members: list[str]) -> Iterator[str]:
    thing = resolve_name(f"actioncodec2.{name}")
    yield f"### {name}"
    if not inspect.isclass(thing) or name in _CONSTRUCTED.split():
        yield _call(name, thing)
    page = next((page for page, names in _EXPLAINED_ON.items() if name in names.split()), None)

    def described(path: str, value: Any) -> str:
        text = _prose(path, value)
        return text.partition("\n\n")[0] if page else text

    yield described(name, thing) + (f" See [{page}]({page})." if page else "")
    for member in members:
        value = getattr(thing, member)
        head = f"`{member}`" if isinstance(value, property) else _call(member, value)
        yield f"**{head}**: {described(f'{name}.{member}', value)}"


def render() -> str:
    """The whole page."""
    blocks = [_INTRODUCTION.strip()]
    for heading, names in SECTIONS.items():
        blocks.append(f"## {heading}")
        for name, members in names.items():
            blocks += _entry(name, members.split())
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
