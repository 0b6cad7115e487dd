"""One `generate` call: JSON under an xgrammar schema, a start marker, and then an action row.

The model is not trained on actions, so the motion is valid but means nothing. It may well end the
row at once, which is how a row says to stay still.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor

from actioncodec2 import ActionCodec2, ActionSpace, IdMap, Linear

HORIZON, JOINTS = 5, 3
MARKER = "<actions>"
PROMPT = "Pick up the cup. Your plan, as JSON:\n"
SCHEMA = {
    "type": "object",
    "properties": {"skill": {"enum": ["reach", "grasp"]}, "target": {"enum": ["cup", "plate"]}},
    "required": ["skill", "target"],
}
# Enough for the schema's longest text and the marker, even at one character a token.
TEXT_TOKENS = 48


class SchemaUntilMarker(LogitsProcessor):
    """For one sequence and one call. xgrammar's own processor goes on masking after its end."""

    def __init__(self, tokenizer: Any, marker: int, prompt_length: int) -> None:
        # As xgrammar's stop token, the marker is all that can follow the finished JSON.
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, stop_token_ids=[marker])
        grammar = xgrammar.GrammarCompiler(info).compile_json_schema(SCHEMA, any_whitespace=False)
        self.matcher = xgrammar.GrammarMatcher(grammar)
        self.bitmask = xgrammar.allocate_token_bitmask(1, info.vocab_size)
        self.prompt_length = prompt_length

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if input_ids.shape[1] > self.prompt_length and not self.matcher.is_terminated():
            token = int(input_ids[0, -1])
            if not self.matcher.accept_token(token):
                raise ValueError(f"Token {token} breaks the schema.")
        if not self.matcher.is_terminated():
            self.matcher.fill_next_token_bitmask(self.bitmask)
            xgrammar.apply_token_bitmask_inplace(scores, self.bitmask.to(scores.device))
        return scores


def main(argv: Sequence[str] | None = None) -> tuple[Any, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args(argv)
    torch.manual_seed(0)

    codec = ActionCodec2(ActionSpace([Linear(range(JOINTS), tolerance=0.01)]), primitives="ramp")
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer.add_tokens([MARKER], special_tokens=True)
    marker = tokenizer.convert_tokens_to_ids(MARKER)
    ids = IdMap.appended(codec, tokenizer)
    model.resize_token_embeddings(len(tokenizer))

    inputs = tokenizer(PROMPT, return_tensors="pt", return_token_type_ids=False)
    length = inputs.input_ids.shape[1]
    actions = codec.logits_processor(
        HORIZON, length, tokenizer.eos_token_id, id_map=ids, start_marker=marker
    )
    output = model.generate(
        **inputs,
        logits_processor=[SchemaUntilMarker(tokenizer, marker, length), actions],
        max_new_tokens=TEXT_TOKENS + actions.max_new_tokens,
        do_sample=True,
    )

    new = output[0, length:].tolist()
    plan = json.loads(tokenizer.decode(new[: new.index(marker)]))
    batch = actions.decode(output, current_state=np.zeros(JOINTS))
    print(plan, batch.actions[0].round(2), f"truncated: {batch.truncated[0]}", sep="\n")
    return plan, batch


if __name__ == "__main__":
    main()
