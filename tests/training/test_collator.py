"""The collator, for models that have the ids in their own vocabulary."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error
from actioncodec2.training import ChunkCollator, ChunkDataset
from tests.small_codecs import recordings, small_codec

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")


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


@pytest.mark.parametrize("shape", [(16, 16, 3), (3, 16, 16)])
def test_an_image_is_refused_unless_the_prompt_reads_it(shape):
    codec = small_codec("joints")
    item = {"episode": 0, "input_ids": [5, codec.end_token_id], "top": np.ones(shape, np.uint8)}
    blind = ChunkCollator(codec, new_tokenizer(), prompt, return_tensors="np")
    for call in (blind, blind.prompts):
        with pytest.raises(ActionCodec2Error, match="the image 'top'"):
            call([item])
    seeing = ChunkCollator(
        codec, new_tokenizer(), lambda own: str(own["top"].max()), return_tensors="np"
    )
    assert seeing([item])["input_ids"].tolist() == [[3, 13, 0]]


def test_trainer_teaches_rows_and_its_checkpoint_writes_them_back(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("accelerate")
    codec = small_codec("joints")
    dataset = ChunkDataset(codec, recordings(codec.action_space), state_noise=0)
    items = [dataset[index] for index in (5, 60, 120)]
    collator = ChunkCollator(codec, new_tokenizer(), prompt)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(collator.tokenizer), num_attention_heads=2, eos_token_id=0, **sizes
    )
    transformers.set_seed(0)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=150, learning_rate=1e-2, use_cpu=True, report_to=[], disable_tqdm=True
    )
    transformers.Trainer(transformers.LlamaForCausalLM(config), arguments, collator, items).train()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-150")
    processor = codec.logits_processor(10, 3, 0, id_map=collator.id_map)
    output = loaded.generate(
        **collator.prompts(items), logits_processor=[processor], max_new_tokens=40
    )
    decoded = processor.decode(output, [item["current_state"] for item in items]).actions
    np.testing.assert_allclose(decoded, [item["actions"] for item in items], atol=0.02)
