"""The adapter's grammar, streams and logits processor, from its opening to its terminator."""

import pickle

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Warning, FastAdapter, IdMap, sample
from tests.adapter.adapters import HORIZON, KINDS, case, refused

EOS, OFFSET, WIDTH = 1, 20, 2100


def pushed(stream, row):
    return np.concatenate([stream.push(token) for token in row])


def drawn(grammar, random):
    """Greedy choices from random logits, in which the terminator often stands out."""
    state = grammar.initial()
    while not grammar.is_complete(state):
        logits = random.random(grammar.vocab_size, np.float32)
        logits[-1] += random.random() < 0.1
        state = grammar.advance(state, int(np.where(grammar.mask(state), logits, -1).argmax()))
    assert not grammar.mask(state).any()
    return state.tokens


@pytest.mark.parametrize("kind", KINDS)
def test_a_thousand_rows_from_random_logits_all_decode(kind):
    adapter, chunks, states = case(kind)
    grammar, random = adapter.grammar(), np.random.default_rng(0)
    assert grammar.vocab_size == adapter.vocab_size
    rows = [drawn(grammar, random) for _ in range(1000)]
    decoded = adapter.decode(rows, state=states[0])
    assert decoded.shape == (1000, *chunks.shape[1:]) and np.isfinite(decoded).all()
    assert max(map(len, rows)) <= adapter.spec().longest_row
    for row, whole in zip(rows[:10], decoded, strict=False):
        stream = adapter.stream(state=states[0])
        assert np.array_equal(pushed(stream, row), whole)


def test_a_long_opening_is_not_taken_for_the_terminator(backend):
    adapter, actions = FastAdapter(backend=backend), np.linspace(0, 1, 70)[:, None]
    (row,), stream = adapter(actions), adapter.stream(70, 1)
    assert row[0] == adapter.terminator_id - 1
    assert np.array_equal(pushed(stream, row), adapter.decode([row])[0])
    with refused("id 2046 is not allowed"):
        pushed(adapter.stream(70, 1), [*row[:-1], 2046])


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_equals_decode_and_starts_before_the_row_ends(kind):
    adapter, chunks, states = case(kind)
    rows, early = adapter(chunks[:20], state=states[:20]), 0
    for row, whole, state in zip(
        rows, adapter.decode(rows, state=states[:20]), states, strict=False
    ):
        stream = adapter.stream(state=state)
        early += sum(len(stream.push(token)) for token in row[:-1])
        stream.push(row[-1])
        assert stream.rollback() + stream.released == HORIZON
        stream.push(row[-1])
        assert not len(stream.finish()) and not stream.truncated
        assert np.array_equal(stream.frames, whole)
    assert early
    assert np.array_equal(pickle.loads(pickle.dumps(stream)).frames, whole)


@pytest.mark.parametrize("kind", ["unfitted_ramps", "ramps_with_state"])
def test_the_packed_mask_and_a_pickled_state_agree_with_the_mask(kind):
    adapter, chunks, states = case(kind)
    grammar, words = adapter.grammar(), np.full(70, -1, np.int32)
    state = grammar.initial()
    for token in adapter(chunks[0], state=states[0])[0]:
        grammar.fill_bitmask(pickle.loads(pickle.dumps(state)), words)
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        assert np.array_equal(np.flatnonzero(bits), np.flatnonzero(grammar.mask(state)))
        assert bits[token]
        state = grammar.advance(state, token)
    assert grammar.front(state) == HORIZON


def test_a_stream_refuses_another_shape_an_early_end_and_ids_after_the_end():
    adapter, chunks, _ = case("wide_unfitted_ramps")
    (row,), stream = adapter(chunks[0]), adapter.stream()
    with refused("a row of this shape opens with"):
        stream.push(adapter(chunks[0, :5])[0][0])
    stream.push(row[0])
    with refused("has not reached every column"):
        stream.push(adapter.terminator_id)
    pushed(stream, row[1:])
    with refused("the row has ended"):
        stream.push(row[1])
    with refused("generating needs both"):
        FastAdapter().grammar(5)


def test_a_stream_with_no_terminator_holds_only_if_it_is_told_to():
    strict, chunks, _ = case("ramps")
    holding = case("ramps", "hold").adapter
    row = max(strict(chunks), key=len)
    streams = strict.stream(), holding.stream()
    for stream in streams:
        pushed(stream, row[:-1])
        with refused("no terminator"):
            stream.finish()
    with refused("no terminator"):
        streams[0].abort()
    final = streams[1].released
    assert (streams[1].abort() == streams[1].frames[final - 1]).all() and streams[1].truncated
    with refused("Pass last_command"):
        holding.stream().abort()
    assert (holding.stream(last_command=[1, 2, 3]).abort() == [1, 2, 3]).all()


def test_the_next_stream_needs_the_hosts_own_state():
    adapter, chunks, states = case("ramps_with_state")
    rows, stream = adapter(chunks[:2], state=states[:2]), adapter.stream(state=states[0])
    pushed(stream, rows[0])
    with refused("needs current_state"):
        stream.replan(3)
    following = stream.replan(3, states[1])
    pushed(following, rows[1])
    assert np.array_equal(following.frames, adapter.decode(rows[1:], state=states[1])[0])


@pytest.mark.parametrize("kind", ["unfitted_steps", "ramps_with_state"])
def test_sample_runs_a_policy_to_the_terminator(kind):
    adapter, _, states = case(kind)
    random, stream = np.random.default_rng(0), adapter.stream(state=states[0])
    options = {"eos_token_id": EOS, "token_offset": OFFSET, "seed": 0}
    frames = list(sample(lambda _: random.normal(size=WIDTH), stream, **options))
    assert np.array_equal(frames, adapter.decode([stream.tokens], state=states[0])[0])


@pytest.fixture(scope="module")
def generate():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=WIDTH, num_hidden_layers=1, initializer_range=0.3, eos_token_id=EOS, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()

    def run(batch=2, **options):
        torch.manual_seed(0)
        prompts = torch.tensor([[3, 4, 5], [6, 7, 8]])[:batch]
        return model.generate(prompts, attention_mask=prompts > 0, pad_token_id=0, **options)

    return run


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 2}], ids=str)
@pytest.mark.parametrize("kind", ["unfitted_ramps", "steps_with_state"])
def test_generate_gives_whole_rows_and_then_its_end_token(generate, kind, options):
    adapter, _, states = case(kind)
    ids = IdMap.reversed_tail(adapter.vocab_size, WIDTH, skip=10)
    processor = pickle.loads(pickle.dumps(adapter.logits_processor(3, EOS, id_map=ids)))
    output = generate(
        logits_processor=[processor], max_new_tokens=processor.max_new_tokens, **options
    )
    rows = [ids.to_codec(own[3 : own.index(EOS)]) for own in output.tolist()]
    assert [row[-1] for row in rows] == [adapter.terminator_id] * 2
    batch = processor.decode(output, states[:2])
    assert np.array_equal(batch.actions, adapter.decode(rows, state=states[:2]))
    assert not batch.truncated.any()


def test_generation_that_is_cut_is_never_passed_as_whole(generate):
    processor = case("unfitted_ramps").adapter.logits_processor(3, EOS, OFFSET)
    output = generate(logits_processor=[processor], max_new_tokens=2)
    with refused("no terminator"):
        processor.decode(output)
    batch = processor.decode(output, errors="return")
    assert np.isnan(batch.actions).all() and all("no terminator" in why for why in batch.errors)

    holding = case("unfitted_ramps", "hold").adapter.logits_processor(3, EOS, OFFSET)
    assert holding.decode(output, last_command=np.zeros(3)).truncated.all()


@pytest.mark.parametrize("kind", ["unfitted_steps", "ramps_with_state"])
@pytest.mark.parametrize("on_cut", ["raise", "hold"])
@pytest.mark.filterwarnings("ignore:Row 1 has no terminator")
def test_a_processor_reads_and_refuses_each_row_as_decode_does(kind, on_cut):
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    adapter, chunks, states = case(kind, on_cut)
    good, row = adapter(chunks[:2], state=states[:2])
    processor, refusals = adapter.logits_processor(0, EOS, OFFSET), 0
    for other in [*(row[:length] for length in range(len(row) + 1)), row[1:], row[:-1] * 9 + row]:
        output = [[OFFSET + token for token in own] + [EOS] for own in (good, other)]
        batch = processor.decode(output, states[:2], errors="return")
        assert np.array_equal(batch.actions[:1], adapter.decode([good], state=states[0]))
        if batch.errors[1] is None:
            assert np.array_equal(batch.actions, adapter.decode([good, other], state=states[:2]))
            assert batch.truncated[1] == (adapter.terminator_id not in other)
            continue
        with refused("Row 1") as caught:
            adapter.decode([good, other], state=states[:2])
        assert str(caught.value) == batch.errors[1]
        refusals += 1
    assert 0 < refusals < len(row) + 3


def test_a_change_of_shape_or_of_on_cut_reaches_the_next_call():
    adapter, chunks, _ = case("unfitted_steps")
    (row,), (short,) = adapter(chunks[0]), adapter(chunks[0, :5])
    with refused("no terminator"):
        adapter.decode([row[:-1]])
    adapter.on_cut = "hold"
    with pytest.warns(ActionCodec2Warning, match="was cut"):
        adapter.decode([row[:-1]])
    assert adapter.decode([short], time_horizon=5).shape == (1, 5, 3)
