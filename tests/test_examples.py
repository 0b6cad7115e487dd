"""The examples, on a tiny random model with a tokenizer of single bytes."""

import ast
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_imports_nothing_from_the_checkout(path):
    """So a user can copy it, and run it beside the installed library."""
    imported = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, ast.unparse(node)
            imported.add(node.module.partition(".")[0])
    modules = [*ROOT.glob("*.py"), *path.parent.glob("*.py")]
    local = {each.stem for each in modules} | {each.parent.name for each in ROOT.glob("*/*.py")}
    assert not imported & (local - {"actioncodec2"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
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


def test_a_language_model_is_fine_tuned_and_drives_arms(model, monkeypatch, capsys):
    pytest.importorskip("accelerate")
    example, sent = pytest.importorskip("examples.language_model_policy"), {}
    step = example.Arm.step

    def recorded_step(arm, action):
        sent.setdefault(arm, []).append(action)
        step(arm, action)

    monkeypatch.setattr(example.Arm, "step", recorded_step)
    monkeypatch.setattr(example, "FRAMES", 20)
    monkeypatch.setattr(example, "DEMONSTRATED", range(example.STARTS + 2, example.STARTS + 6))
    example.main(["--model", model, "--steps", "2", "--starts", "2"])
    printed = capsys.readouterr().out
    assert printed.count("'loss'") == 2 and "0 of 2 goals" in printed
    shown, first, second = map(np.array, sent.values())
    assert (len(shown), len(first), len(second)) == (4 * 20, 20, 20)
    assert 0 < np.abs(second).max() <= 1


def test_the_same_model_is_fine_tuned_on_fast(model, monkeypatch, capsys):
    pytest.importorskip("accelerate")
    benchmark = pytest.importorskip("benchmarks.policy.language_model")
    monkeypatch.setattr(benchmark.example, "FRAMES", 20)
    monkeypatch.setattr(benchmark.example, "DEMONSTRATED", range(5000, 5004))
    benchmark.main(["--model", model, "--steps", "2", "--starts", "2"])
    printed = capsys.readouterr().out
    assert printed.count("'loss'") == 2 and "0 of 2 goals" in printed
    assert "of 32 rows were malformed" in printed  # Two arms, two plans and eight samples.


def test_a_schema_and_then_a_whole_row_in_one_call(model):
    pytest.importorskip("xgrammar")
    from examples import schema_then_actions as example

    plan, batch = example.main(["--model", model])
    assert plan.keys() == {"skill", "target"}
    assert all(value in example.SCHEMA["properties"][key]["enum"] for key, value in plan.items())
    assert batch.actions.shape == (1, example.HORIZON, example.JOINTS)
    assert batch.actions.any() and np.isfinite(batch.actions).all() and not batch.truncated.any()
