import pickle

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, ActionCodec2Warning, IdMap, Penalties
from tests.small_codecs import chunk_of, small_codec

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EOS, PAD, MARKER, OFFSET = 1, 0, 9, 20
PROMPTS = torch.tensor([[PAD, PAD, 5, 6], [3, 4, 5, 7]])


def language_model(seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.3,
        eos_token_id=EOS,
        bos_token_id=2,
        pad_token_id=PAD,
    )
    return transformers.LlamaForCausalLM(config).to(dtype).eval()


def generated(processor, model=None, prompts=PROMPTS, **options):
    options.setdefault("max_new_tokens", processor.max_new_tokens)
    return (model or language_model()).generate(
        prompts, attention_mask=prompts != PAD, logits_processor=[processor], **options
    )


def processor_for(name="tracks", horizon=3, **options):
    codec = small_codec(name)
    if "id_map" not in options:
        options["token_offset"] = OFFSET
    processor = codec.logits_processor(horizon, prompt_length=4, eos_token_id=EOS, **options)
    return processor, chunk_of(codec)[1]


def executor_for(name="base", horizon=6, **options):
    processor, state = processor_for(name, horizon)
    return small_codec(name).executor(horizon, state, margin=None, **options), processor, state


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 3, "top_k": 5},
        {"num_beams": 3, "num_return_sequences": 2},
        {"num_beams": 3, "do_sample": True},
        {"min_new_tokens": 500},
        {"return_dict_in_generate": True},
    ],
)
@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_every_way_to_generate_gives_whole_rows(options):
    processor, state = processor_for(id_map=IdMap.reversed_tail(160, 256, skip=10))
    for seed in range(2):
        batch = processor.decode(generated(processor, language_model(seed), **options), state)
        assert np.isfinite(batch.actions).all() and not batch.truncated.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_with_large_penalties(dtype):
    processor, state = processor_for(penalties=Penalties(presence=1e9))
    scores = processor(PROMPTS, torch.zeros(2, 256, dtype=dtype))
    assert scores.dtype == dtype and scores[:, OFFSET + 160 :].isneginf().all()
    output = generated(processor, language_model(dtype=dtype), do_sample=True)
    assert not processor.decode(output, state).truncated.any()


def test_assisted_decoding_equals_greedy_and_streams():
    executor, processor, state = executor_for()
    plain, plan = generated(processor, prompts=PROMPTS[1:]), executor.begin(state)
    options = {"assistant_model": language_model(1), "streamer": plan.streamer(processor)}
    assert torch.equal(generated(processor, prompts=PROMPTS[1:], **options), plain)
    end = plan.spec.grammar.end_token_id
    assert plan.ended and plan.tokens == [*(plain[0, 4:-1] - OFFSET).tolist(), end]


def test_embeddings_as_the_prompt():
    (processor, state), model = processor_for(), language_model()
    processor.prompt_length = 0
    embeddings = model.get_input_embeddings()(PROMPTS)
    output = model.generate(
        inputs_embeds=embeddings, logits_processor=[processor], max_new_tokens=200
    )
    assert not processor.decode(output, state).truncated.any()
    processor.prompt_length = 5
    with pytest.raises(ActionCodec2Error, match="prompt_length is 5"):
        generated(processor)


def test_cut_and_forced_rows_are_flagged():
    processor, state = processor_for("joints", 30)
    assert processor.decode(generated(processor, max_new_tokens=3), state).truncated.all()
    with pytest.warns(ActionCodec2Warning, match="forced_eos_token_id"):
        output = generated(processor, max_new_tokens=3, forced_eos_token_id=EOS)
    generated(processor, max_new_tokens=6)
    assert (output[:, -1] == EOS).all() and processor.decode(output, state).truncated.all()
    processor, state = processor_for("tracks", 30, max_tokens=6)
    output = generated(processor)
    assert (output == EOS).any(dim=1).all() and processor.decode(output, state).truncated.all()


@pytest.mark.parametrize("score", [-torch.inf, torch.nan])
def test_no_row_is_left_without_an_id(score):
    processor, state = processor_for()
    ids = PROMPTS
    with pytest.warns(ActionCodec2Warning, match="counts as cut"):
        while not (ids[:, -1] == EOS).all():
            scores = processor(ids, torch.full((2, 256), score))
            assert scores.isfinite().any(dim=1).all() and not scores.isnan().any()
            ids = torch.cat([ids, scores.argmax(dim=1, keepdim=True)], dim=1)
    batch = processor.decode(ids, state)
    assert batch.truncated.all() and np.allclose(batch.actions, state)


def test_a_row_that_left_the_grammar_can_only_end():
    processor, state = processor_for("joints")
    ids = torch.tensor([[3, 4, 5, 6, 7, OFFSET], [3, 4, 5, 6, EOS, PAD]])
    assert processor(ids, torch.zeros(2, 256)).isfinite().nonzero()[:, 1].tolist() == [EOS, EOS]
    batch = processor.decode(ids, state, errors="return")
    assert "id 7 at position 0 is not an action id" in batch.errors[0] and not batch.errors[1]
    with pytest.raises(ActionCodec2Error, match="100 logits"):
        processor(ids, torch.zeros(2, 100))


def test_text_is_free_until_the_marker():
    processor, state = processor_for("joints", start_marker=[8, MARKER])
    ids, scores = (
        torch.tensor([[3, 4, 5, 6, MARKER, 8], [3, 4, 5, 6, 8, MARKER]]),
        torch.rand(2, 256),
    )
    masked = processor(ids, scores.clone())
    assert torch.equal(masked[0], scores[0]) and masked[1, 2:OFFSET].isneginf().all()
    assert "no start marker" in processor.decode(ids, state, errors="return").errors[0]
    ends_in_marker = torch.tensor([[3, 4, 8, MARKER]])
    assert processor(ends_in_marker, scores[:1])[0, 2:OFFSET].isneginf().all()


def test_penalties_lower_repeated_ids():
    processor, _ = processor_for("joints", 9, penalties=Penalties(presence=2))
    plain, _ = processor_for("joints", 9)
    codec = small_codec("joints")
    grammar = codec.grammar(9)
    idle = next(t for t in range(160) if grammar.front(grammar.advance(grammar.initial(), t)))
    output = torch.tensor([[3, 4, 5, 6, OFFSET + idle]])
    lost = plain(output, torch.zeros(1, 256)) - processor(output, torch.zeros(1, 256))
    assert (lost > 0).nonzero()[:, 1].tolist() == [OFFSET + idle] and lost[0, OFFSET + idle] == 2


def test_the_loop_holds_for_a_row_that_ends_before_its_first_frame():
    executor, processor, state = executor_for("joints", 5)
    plan = executor.begin(state)
    streamer = plan.streamer(processor)
    streamer.put(PROMPTS[1:])
    streamer.end()
    assert plan.truncated and np.allclose([executor.next_frame() for _ in range(5)], state)


def test_the_loop_hears_once_of_an_id_that_is_no_action():
    def stray(streamer, **options):
        streamer.put(PROMPTS[1:])
        streamer.put(torch.tensor([7]))

    executor, processor, state = executor_for("joints", 5)
    executor.begin(state).streamer(processor).start(stray).join()
    assert np.allclose(executor.next_frame(), state)
    with pytest.raises(ActionCodec2Error, match="not an action id"):
        executor.next_frame()
    assert np.allclose([executor.next_frame() for _ in range(2)], state)


def test_a_streamer_takes_one_sequence():
    executor, processor, state = executor_for()
    with pytest.raises(ActionCodec2Error, match="one sequence"):
        generated(processor, streamer=executor.begin(state).streamer(processor))


def test_a_stale_prompt_length_never_replays_the_last_chunk():
    executor, processor, state = executor_for("joints", 3)
    streamer = executor.begin(state).streamer(processor)
    first = generated(processor, prompts=PROMPTS[1:], streamer=streamer)
    longer = torch.cat([first, PROMPTS[1:]], dim=1)
    with pytest.raises(ActionCodec2Error, match="prompt_length"):
        processor.decode(generated(processor, prompts=longer), state)
    with pytest.raises(ActionCodec2Error, match="prompt_length"):
        generated(processor, prompts=longer, streamer=executor.begin(state).streamer(processor))
    with pytest.raises(ActionCodec2Error, match="one generate call"):
        generated(processor, prompts=PROMPTS[1:], streamer=streamer)


def test_a_row_that_was_stopped_and_padded_is_truncated():
    processor, state = processor_for("joints", 30)
    cut = generated(processor, max_new_tokens=4)
    padded = processor.decode(torch.nn.functional.pad(cut, (0, 3), value=PAD), state)
    assert padded.truncated.all() and (padded.actions == processor.decode(cut, state).actions).all()


def test_one_rows_nan_does_not_cut_its_neighbour():
    processor, state = processor_for("joints")
    scores = torch.zeros(2, 256)
    scores[0], scores[1, OFFSET] = torch.nan, 1
    with pytest.warns(ActionCodec2Warning):
        chosen = processor(PROMPTS[[1, 1]], scores).argmax(dim=1, keepdim=True)
    output = torch.cat([PROMPTS[[1, 1]], chosen, torch.full((2, 1), EOS)], dim=1)
    assert processor.decode(output, state).truncated.tolist() == [True, False]


def test_generate_fills_a_plan():
    executor, processor, state = executor_for()
    plan = executor.begin(state)
    plan.streamer(processor).start(language_model().generate, PROMPTS[1:]).join()
    decoded = processor.decode(generated(processor, prompts=PROMPTS[1:]), state).actions[0]
    assert plan.ended and not plan.truncated
    assert np.array([executor.next_frame() for _ in range(6)]) == pytest.approx(decoded)


@pytest.mark.parametrize("cause", ["aborted", "replaced"])
def test_generate_stops_once_its_plan_will_not_be_played(cause):
    executor, processor, state = executor_for()
    plan, model, calls = executor.begin(state), language_model(), []

    def interrupt(ids, scores):
        calls.append(ids)
        if cause == "aborted":
            plan.abort()
        else:
            executor.begin(state).play(np.zeros((6, 3)))
            executor.next_frame()
        return scores

    plan.streamer(processor).start(model.generate, PROMPTS[1:], logits_processor=[interrupt]).join()
    assert len(calls) == 1 and plan.dropped and plan.truncated and not plan.tokens


def test_a_failed_generate_stops_the_robot_and_then_raises():
    def broken(*inputs, **options):
        raise MemoryError("the model")

    executor, processor, state = executor_for()
    plan = executor.begin(state)
    for token in small_codec("base").encode(np.full((6, 3), 0.3), state)[0]:
        plan.push(token)
    plan.finish()
    driving = executor.next_frame()
    executor.begin(state).streamer(processor).start(broken).join()
    assert driving.all() and (executor.next_frame() == driving * [1, 0, 0]).all()
    with pytest.raises(MemoryError, match="the model"):
        executor.next_frame()


@pytest.mark.parametrize("options", [{"horizon": 7}, {"max_tokens": 5}, {"name": "joints"}])
def test_a_plan_refuses_a_processor_with_another_grammar(options):
    executor, _, state = executor_for()
    other = processor_for(**{"name": "base", "horizon": 6} | options)[0]
    with pytest.raises(ActionCodec2Error, match="same horizon, fps and max_tokens"):
        executor.begin(state).streamer(other)


def test_a_processor_reaches_a_worker():
    processor, state = processor_for(start_marker=7, penalties=Penalties(presence=1), max_tokens=30)
    twin = pickle.loads(pickle.dumps(processor))
    output = generated(processor, prompts=PROMPTS[1:])
    assert torch.equal(generated(twin, prompts=PROMPTS[1:]), output)
    assert np.array_equal(
        twin.decode(output, state).actions, processor.decode(output, state).actions
    )


def test_a_stale_prompt_length_never_gives_an_empty_row():
    processor, state = processor_for("joints")
    with pytest.warns(ActionCodec2Warning, match="already ended"):
        output = generated(processor, prompts=torch.tensor([[3, 4, 5, 7, EOS]]))
    with pytest.raises(ActionCodec2Error, match="ended inside the prompt"):
        processor.decode(output, state)
    output = generated(processor, prompts=PROMPTS[1:])
    processor.prompt_length = output.shape[1] - 1
    with pytest.raises(ActionCodec2Error, match="began at 4"):
        processor.decode(output, state)
    elsewhere = processor_for("joints")[0]
    elsewhere.prompt_length = processor.prompt_length
    with pytest.raises(ActionCodec2Error, match="it is empty.*Check prompt_length"):
        elsewhere.decode(output, state)
