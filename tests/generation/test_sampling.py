from collections import Counter

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, IdMap, Penalties, sample
from actioncodec2.generation.penalties import penalties_for
from tests.small_codecs import chunk_of, small_codec


def sampled(codec, policy, horizon=6, max_tokens=None, **options):
    stream = codec.stream(horizon, chunk_of(codec)[1], max_tokens=max_tokens)
    options.setdefault("eos_token_id", codec.vocab_size)
    return stream, np.array(list(sample(policy, stream, **options)))


def test_a_tiny_onnx_policy_streams_its_row():
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    codec = small_codec("gripper")
    chunk, state = chunk_of(codec, 20)
    (row,) = codec.encode(chunk, state)
    ids = IdMap.reversed_tail(codec.vocab_size, 400)
    # The model looks its logits up by the sequence's length, and so recites one row.
    table = np.zeros((len(row) + 3, 400), np.float32)
    table[np.arange(2, len(table)), [*ids.to_model(row), 1]] = 30
    graph = onnx.helper.make_graph(
        [
            onnx.helper.make_node("Size", ["ids"], ["length"]),
            onnx.helper.make_node("Gather", ["table", "length"], ["logits"]),
        ],
        "policy",
        [onnx.helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, [None])],
        [onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [400])],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )
    session = runtime.InferenceSession(model.SerializeToString())
    stream = codec.stream(20, state)
    frames = sample(
        lambda so_far: session.run(None, {"ids": so_far})[0],
        stream,
        eos_token_id=1,
        prompt=[5, 6],
        id_map=ids,
        seed=0,
    )
    first = next(frames)
    assert len(stream.tokens) < len(row)
    assert np.array_equal([first, *frames], codec.decode(row, 20, state)[0])


def test_a_seed_repeats_and_a_budget_flags():
    codec = small_codec("tracks")
    flat = np.zeros(codec.vocab_size + 1)
    rows = [sampled(codec, lambda ids: flat, seed=seed)[0].tokens for seed in (0, 0, 1)]
    assert rows[0] == rows[1] != rows[2]
    stream, frames = sampled(codec, lambda ids: flat, max_tokens=5, seed=0)
    assert stream.truncated and len(stream.tokens) <= 5 and frames.shape == (6, 11)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"temperature": 0}, [1, 0, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"top_k": 2}, [5 / 8, 3 / 8, 0]),
        ({"top_p": 0.7}, [5 / 8, 3 / 8, 0]),
        ({"top_p": 0.4}, [1, 0, 0]),
    ],
)
def test_ids_are_drawn_in_proportion(options, shares):
    codec, random = small_codec("joints"), np.random.default_rng(0)
    logits = np.full(codec.vocab_size + 1, -np.inf)
    logits[:3] = np.log([0.5, 0.3, 0.2])
    counts = Counter()
    for _ in range(600):
        stream = codec.stream(1, np.zeros(3), max_tokens=1)
        list(sample(lambda ids: logits, stream, eos_token_id=160, seed=random, **options))
        counts.update(stream.tokens)
    np.testing.assert_allclose([counts[token] / 600 for token in range(3)], shares, atol=0.06)


@pytest.mark.parametrize(
    ("logits", "options", "message"),
    [
        (np.full(161, np.nan), {}, "NaN"),
        (np.full(161, -np.inf), {}, "all -inf"),
        (np.zeros(100), {}, "100 logits"),
        (np.zeros((2, 3, 161)), {}, "shape"),
        (np.zeros(161), {"eos_token_id": 3}, "outside the action ids"),
        (np.zeros(161), {"top_p": 0}, "top_p"),
        (np.zeros(161), {"temperature": -1}, "temperature"),
        (np.zeros(161), {"penalties": {"presense": 1}}, "presense"),
    ],
)
def test_a_broken_policy_is_named(logits, options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        sampled(small_codec("joints"), lambda ids: logits, **options)


def test_penalties_follow_their_formulas():
    def lost(row, **options):
        return penalties_for(Penalties(**options), row, 5).tolist()

    assert lost([1, 2, 1, 2, 1]) == [0] * 5
    assert lost([3, 1, 2, 1], presence=1, frequency=0.5, window=3) == [0, 2, 1.5, 0, 0]
    dry = {"dry_multiplier": 0.5, "dry_base": 2}
    assert lost([1, 2, 3, 1, 2], **dry) == [0, 0, 0, 0.5, 0]
    assert lost([0, 1, 2, 3, 4, 0, 1, 2, 3], **dry) == pytest.approx([0, 0, 0, 0, 2])
    assert lost([0, 1, 2, 3, 4, 0, 1, 2, 3], **dry, dry_breakers={1}) == [0, 0, 0, 0, 0.5]
    assert lost([1, 2, 3, 1, 2], **dry, dry_breakers=[3]) == [0] * 5
    assert lost([1, 3, 2, 1], **dry) == [0] * 5
    assert np.isfinite(lost([1] * 2000, **dry)).all()


@pytest.mark.parametrize("penalties", [Penalties(frequency=1), Penalties(dry_multiplier=1)])
def test_penalties_end_a_stall(penalties):
    codec = small_codec("joints")
    grammar = codec.grammar(50)
    allowed = np.flatnonzero(grammar.mask(grammar.initial()))
    idle = next(t for t in allowed if grammar.front(grammar.advance(grammar.initial(), t)))
    logits = np.zeros(codec.vocab_size + 1)
    logits[[idle, -1]] = 5, 1
    rows = [
        sampled(codec, lambda ids: logits, 50, temperature=0, penalties=given)[0].tokens
        for given in (None, penalties)
    ]
    assert rows[0] == [idle] * 49 + [codec.end_token_id] and 3 < len(rows[1][:-1]) < 8


def test_id_maps_round_trip_and_never_clip():
    tail = IdMap.reversed_tail(2048, 257152)
    assert tail.to_model([0, 5]) == [257152 - 1 - 128, 257152 - 1 - 128 - 5]
    for ids in (tail, IdMap(2048, 100)):
        assert ids.to_codec(ids.to_model(range(2048))) == list(range(2048))
        for outside in (1, ids.token_offset + 2048):
            with pytest.raises(ActionCodec2Error, match="not an action id"):
                ids.to_codec([outside])


def test_labels_cover_the_row_and_its_end():
    ids = IdMap(10, 100)
    assert ids.build_labels([[7, 8], [9]], [[1, 2], []], eos_token_id=3, pad_token_id=0) == {
        "input_ids": [[7, 8, 101, 102, 3], [9, 3, 0, 0, 0]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]],
        "labels": [[-100, -100, 101, 102, 3], [-100, 3, -100, -100, -100]],
    }
    with pytest.raises(ActionCodec2Error, match="never cut"):
        ids.build_labels([[7, 8]], [[1, 2]], eos_token_id=3, max_length=4)


def test_appended_tokens_belong_to_one_codec(tmp_path):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    tokenizer, codec = PreTrainedTokenizerFast(tokenizer_object=words), small_codec("joints")
    assert IdMap.appended(codec, tokenizer) == IdMap(codec.vocab_size, 2)
    tokenizer.save_pretrained(tmp_path)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert IdMap.appended(codec, tokenizer) == IdMap(codec.vocab_size, 2)
    assert len(tokenizer) == codec.vocab_size + 2
    with pytest.raises(ActionCodec2Error, match="trained with"):
        IdMap.appended(small_codec("gripper"), tokenizer)
