"""The examples, on a tiny random model with a tokenizer of single bytes."""

import re

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    names = ["<end>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({n: i for i, n in enumerate(names)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(names),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def test_a_fine_tuned_model_streams_every_frame_to_the_loop(model, capsys):
    from examples import stream_from_language_model as example

    commands = example.main(["--model", model, "--steps", "2", "--chunks", "2"])
    printed = capsys.readouterr().out
    assert len(re.findall(r"loss \d", printed)) == 2
    counts = np.array(re.findall(r"(\d+) frames, (\d+) late", printed), int)
    assert counts[:, 0].tolist() == [example.HORIZON] * 2
    assert commands.shape == (counts.sum(), example.JOINTS)
    assert np.isfinite(commands).all() and np.ptp(commands, axis=0).any()


def test_a_crash_in_generate_stops_the_loop(model, monkeypatch):
    from examples import stream_from_language_model as example

    def crash(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(transformers.LlamaForCausalLM, "generate", crash)
    with pytest.raises(MemoryError):
        example.main(["--model", model, "--steps", "0"])


def test_a_schema_and_then_a_whole_row_in_one_call(model):
    pytest.importorskip("xgrammar")
    from examples import schema_then_actions as example

    plan, batch = example.main(["--model", model])
    assert plan.keys() == {"skill", "target"}
    assert all(value in example.SCHEMA["properties"][key]["enum"] for key, value in plan.items())
    assert batch.actions.shape == (1, example.HORIZON, example.JOINTS)
    assert batch.actions.any() and np.isfinite(batch.actions).all() and not batch.truncated.any()
