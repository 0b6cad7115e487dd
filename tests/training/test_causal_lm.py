"""The collator and the aids on tiny models of transformers."""

import copy
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

from actioncodec2 import ActionCodec2, ActionCodec2Error, IdMap  # noqa: E402
from actioncodec2.training import (  # noqa: E402
    ChunkCollator,
    ChunkDataset,
    attach_aids,
    fold_aids,
    restore_aids,
)
from tests.small_codecs import recordings, small_codec  # noqa: E402
from tests.test_family import family as robots  # noqa: E402

SIZES = {"vocab_size": 8, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WIDE = {"intermediate_size": 32, "num_key_value_heads": 2}
# Untied; tied, with embeddings that the module scales; and tied, with learnt positions.
FAMILIES = {"llama": WIDE, "gemma": WIDE | {"head_dim": 16}, "gpt2": {}}


def new_model(family="llama"):
    torch.manual_seed(0)
    special = {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], **special)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def aided(family="llama", reverse=False, **options):
    """A model whose aids all have an effect, its id map, and a batch for it."""
    codec, model = small_codec("tracks"), new_model(family)
    ids = IdMap(codec.vocab_size, 8, reverse)
    attach_aids(model, codec, ids, **options)
    torch.nn.init.normal_(model.actioncodec2_aids.outputs[-1].weight, std=0.3)
    row = ChunkDataset(codec, recordings(codec.action_space))[4]["input_ids"]
    return model, ids, torch.tensor([[3, 4, *ids.to_model(row[:-1])]])


def new_tokenizer():
    words = {word: at for at, word in enumerate(["<end>", "go", *"012345"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<end>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


def prompt(item):
    return "go " * item["episode"] + str(item["episode"])


def test_the_collator_puts_a_loss_on_rows_and_pads_prompts_on_the_left():
    collator = ChunkCollator(small_codec("joints"), new_tokenizer(), prompt, return_tensors="np")
    end = small_codec("joints").end_token_id
    items = [{"episode": 0, "input_ids": [5, end]}, {"episode": 1, "input_ids": [0, 1, end]}]
    batch = collator(items)
    assert batch["input_ids"].tolist() == [[2, 13, 0, 0, 0], [1, 3, 8, 9, 0]]
    assert batch["labels"].tolist() == [[-100, 13, 0, -100, -100], [-100, -100, 8, 9, 0]]
    prompts = collator.prompts(items)
    assert prompts["input_ids"].tolist() == [[0, 2], [1, 3]]
    assert prompts["attention_mask"].tolist() == [[0, 1], [1, 1]]
    with pytest.raises(ActionCodec2Error, match="remove_unused_columns=False"):
        collator([{"input_ids": [5]}])


def test_trainer_teaches_rows_and_its_checkpoint_writes_them_back(tmp_path):
    pytest.importorskip("accelerate")
    codec, model = small_codec("joints"), new_model()
    dataset = ChunkDataset(codec, recordings(codec.action_space), state_noise=0)
    items = [dataset[index] for index in (5, 60, 120)]
    collator = ChunkCollator(codec, new_tokenizer(), prompt)
    attach_aids(model, codec, collator.id_map)
    before = copy.deepcopy(model.actioncodec2_aids)
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=60,
        learning_rate=1e-2,
        remove_unused_columns=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, collator, items).train()
    for old, new in zip(before.parameters(), model.actioncodec2_aids.parameters(), strict=True):
        assert not torch.equal(old, new)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-60")
    restore_aids(loaded, codec)
    processor = codec.logits_processor(10, 3, 0, id_map=collator.id_map)
    output = loaded.generate(
        **collator.prompts(items), logits_processor=[processor], max_new_tokens=40
    )
    decoded = processor.decode(output, [item["current_state"] for item in items]).actions
    np.testing.assert_allclose(decoded, [item["actions"] for item in items], atol=0.02)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("beams", [1, 3])
def test_generating_with_a_cache_gives_the_logits_of_no_cache(family, beams):
    model, ids, _ = aided(family)
    prompts = {
        "input_ids": torch.tensor([[0, 3], [4, 5]]),
        "attention_mask": torch.tensor([[0, 1], [1, 1]]),
    }
    processor = small_codec("tracks").logits_processor(10, 2, 0, id_map=ids)
    options = {"num_beams": beams, "max_new_tokens": 8, "logits_processor": [processor]}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    cached, plain = (model.generate(**prompts, **options, use_cache=on) for on in (True, False))
    assert len(cached.logits) == 8
    torch.testing.assert_close(cached.logits, plain.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_an_embedding_holds_its_ids_motion_and_state_and_text_is_untouched(reverse):
    model, ids, batch = aided(reverse=reverse)
    aids, embedding = model.actioncodec2_aids, model.get_input_embeddings()
    added = (embedding(batch) - embedding.weight[batch])[0]
    row = ids.to_codec(batch[0, 2:])
    assert not added[:2].any()
    expected = aids.embeddings()[row] + aids(aids.decoder_state([row]))[0]
    torch.testing.assert_close(added[2:], expected)


def test_a_cache_that_hides_the_row_is_refused_outside_generate():
    model, _, batch = aided()
    cache = model(batch[:, :4], use_cache=True).past_key_values
    with pytest.raises(ActionCodec2Error, match="needs the whole row"):
        model(batch[:, 4:5], past_key_values=cache)


@pytest.mark.parametrize(
    ("family", "shard"), [("llama", "20KB"), ("gemma", "1GB"), ("gpt2", "1GB")]
)
def test_aids_are_saved_with_the_model_and_restored(family, shard, tmp_path):
    model, ids, batch = aided(family, reverse=True)
    model.save_pretrained(tmp_path, max_shard_size=shard)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not torch.allclose(loaded(batch).logits, model(batch).logits, atol=0.1)
    with pytest.raises(ActionCodec2Error, match="use restore_aids"):
        attach_aids(loaded, small_codec("tracks"), ids)
    with pytest.raises(ActionCodec2Error, match="fingerprint"):
        restore_aids(loaded, small_codec("joints"))
    restore_aids(loaded, small_codec("tracks"))
    torch.testing.assert_close(loaded(batch).logits, model(batch).logits)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_folded_model_gives_the_same_logits_with_no_code_of_ours(family, reverse, tmp_path):
    model, _, batch = aided(family, reverse, decoder_state=False)
    expected = model(batch).logits
    fold_aids(model)
    model.save_pretrained(tmp_path)
    assert b"actioncodec2" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(batch).logits, expected, atol=1e-4, rtol=1e-4)


def test_the_decoders_state_cannot_be_folded():
    with pytest.raises(ActionCodec2Error, match="decoder_state=False"):
        fold_aids(aided()[0])


def test_a_copy_has_aids_of_its_own_and_half_precision_works():
    model, _, batch = aided()
    expected, twin = model(batch).logits, copy.deepcopy(model)
    torch.nn.init.zeros_(model.actioncodec2_aids.outputs[-1].weight)
    torch.testing.assert_close(twin(batch).logits, expected)
    halved = twin.bfloat16()(batch).logits.float()
    assert (halved - expected).abs().mean() < 0.03 * expected.abs().mean()


def test_a_model_with_no_head_is_refused():
    with pytest.raises(ActionCodec2Error, match="no causal language model"):
        attach_aids(new_model().model, small_codec("joints"), IdMap(160, 8))


def test_the_aids_need_to_be_told_where_the_ids_are():
    with pytest.raises(ActionCodec2Error, match="id_map is None"):
        attach_aids(new_model(), small_codec("joints"), None)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_aids_outlast_a_new_head(family):
    model, _, batch = aided(family, decoder_state=False)
    expected = model(batch).logits
    model.resize_token_embeddings(expected.shape[-1] + 3, mean_resizing=False)
    torch.testing.assert_close(model(batch).logits[..., :-3], expected)
    model.set_output_embeddings(copy.deepcopy(model.get_output_embeddings()))
    torch.testing.assert_close(model(batch).logits[..., :-3], expected)
    fold_aids(model)
    torch.testing.assert_close(model(batch).logits[..., :-3], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shard", ["20KB", "1GB"])
def test_the_aids_of_another_checkpoint_are_refused(shard, tmp_path):
    (model, _, _), codec = aided(), small_codec("tracks")
    model.save_pretrained(tmp_path / "early", max_shard_size=shard)
    model.get_input_embeddings().weight.data += 0.01
    model.save_pretrained(tmp_path, max_shard_size=shard)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, subfolder="early").half()
    with pytest.raises(ActionCodec2Error, match="another checkpoint"):
        restore_aids(loaded, codec)
    with pytest.raises(ActionCodec2Error, match="pass its folder as source="):
        restore_aids(loaded, codec, tmp_path / "missing")
    restore_aids(loaded, codec, subfolder="early")


def test_one_member_restores_the_aids_of_its_family(tmp_path):
    model, batch = new_model(), torch.tensor([[3, 20, 400]])
    attach_aids(model, robots(), IdMap(robots().vocab_size, 8), decoder_state=False)
    model.save_pretrained(tmp_path)
    for codec in (robots(), robots()["wide"]):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        restore_aids(loaded, codec)
        torch.testing.assert_close(loaded(batch).logits, model(batch).logits)


def test_new_aids_that_are_frozen_are_refused():
    model, _, batch = aided()
    for _ in range(2):
        with pytest.raises(ActionCodec2Error, match="modules_to_save"):
            model.requires_grad_(False).train()(batch)


def test_a_preset_restores_the_aids_that_were_saved_before_it_had_an_end_id(tmp_path):
    preset, model, batch = ActionCodec2("lekiwi"), new_model(), torch.tensor([[3, 20, 400]])
    older = preset.with_definition(replace(preset.engine.definition, ends_rows=False))
    attach_aids(model, older, IdMap(older, 8), 10)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    restore_aids(loaded, preset)
    torch.testing.assert_close(loaded(batch).logits, model(batch).logits)


def test_the_decoders_state_starts_afresh_after_the_end_id():
    model, ids, batch = aided()
    row, state = ids.to_codec(batch[0, 2:]), model.actioncodec2_aids.decoder_state
    end = small_codec("tracks").end_token_id
    for before in ([end], [*row, end]):
        np.testing.assert_array_equal(state([before + row])[:, len(before) :], state([row]))


@pytest.mark.parametrize("tables", [[], ["embed_tokens", "lm_head"]])
@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_peft_trains_the_aids_and_saves_them(family, tables, tmp_path):
    peft = pytest.importorskip("peft")
    new_model(family).save_pretrained(tmp_path / "base")
    (_, ids, batch), codec = aided(family), small_codec("tracks")

    def base():
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
        attach_aids(model, codec, ids)
        return model

    saved = ["actioncodec2_aids", *tables]
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["q_proj"], modules_to_save=saved
    )
    model = peft.get_peft_model(base(), config)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    model(input_ids=batch, labels=batch).loss.backward()
    optimizer.step()
    assert model.actioncodec2_aids.output_weights().any()
    expected = model.eval()(input_ids=batch).logits
    model.save_pretrained(tmp_path / "lora")
    loaded = peft.PeftModel.from_pretrained(base(), tmp_path / "lora")
    torch.testing.assert_close(loaded(input_ids=batch).logits, expected)
    torch.testing.assert_close(
        loaded.merge_and_unload()(batch).logits, expected, atol=1e-4, rtol=1e-4
    )
    with pytest.raises(ActionCodec2Error, match="before get_peft_model"):
        attach_aids(
            peft.get_peft_model(new_model(), peft.LoraConfig(target_modules=["q_proj"])), codec, ids
        )
