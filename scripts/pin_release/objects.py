"""An instance of each class that a user meets, keyed by the public call that gives it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from actioncodec2 import (
    ActionCodec2,
    FastAdapter,
    IdMap,
    Levels,
    Linear,
    Penalties,
    Rotation,
    SparseGrammar,
    SparseVocabulary,
    load_episodes,
)
from actioncodec2.integrations.openpi import OpenPiTokenizer

from . import Record
from .inputs import HORIZON, LAYOUT, SPACE, episodes, fitted_codec, motion, write_dataset


class _Letters:
    """As much of a SentencePiece tokenizer as `OpenPiTokenizer` asks for."""

    def encode(self, text: str, **options: Any) -> list[int]:
        return [3 + letter for letter in text.encode()]

    def vocab_size(self) -> int:
        return 10_000

    def bos_id(self) -> int:
        return 2

    def eos_id(self) -> int:
        return 1


def plain_objects(scratch: Path) -> Record:
    codec, adapter, vocabulary = fitted_codec(), FastAdapter(), SparseVocabulary(LAYOUT)
    chunk, source = motion(SPACE, HORIZON), load_episodes(write_dataset(scratch / "data"))
    return {
        "ActionCodec2()": codec,
        "ActionSpace()": SPACE,
        "FastAdapter()": adapter,
        "IdMap()": IdMap(10),
        "Levels()": Levels([0], [0, 1]),
        "Linear()": Linear([0], 0.01),
        "OpenPiTokenizer()": OpenPiTokenizer(64, text_tokenizer=_Letters(), adapter=adapter),
        "Penalties()": Penalties(),
        "Rotation()": Rotation([0, 1, 2], 0.01),
        "SparseGrammar()": SparseGrammar(vocabulary, HORIZON),
        "SparseLayout()": LAYOUT,
        "SparseVocabulary()": vocabulary,
        "codec.batch_decode()": codec.batch_decode(
            codec.encode(chunk, chunk[0]), HORIZON, chunk[0]
        ),
        "codec.evaluate()": codec.evaluate(episodes()[:1]),
        "codec.fit_summary": codec.fit_summary,
        "codec.grammar()": codec.grammar(HORIZON),
        "codec.grammar().initial()": codec.grammar(HORIZON).initial(),
        "codec.stream()": codec.stream(HORIZON, chunk[0]),
        "load_episodes()": source,
        "load_episodes().shards[0]": source.shards[0],
        "next(iter(load_episodes()))": next(iter(source)),
    }


def torch_objects() -> Record:
    from actioncodec2.integrations.model import ActionCodec2Model

    codec = ActionCodec2("pusht")
    processor = codec.logits_processor(HORIZON, 1, codec.vocab_size)
    return {
        "ActionCodec2Model()": ActionCodec2Model(codec),
        "codec.logits_processor()": processor,
        "codec.logits_processor().streamer()": processor.streamer([0.0, 0.0]),
    }
