"""The model card: what it says, and whose files it leaves alone."""

import re
from dataclasses import replace

import numpy as np
import pytest
import yaml
from huggingface_hub import ModelCard

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from actioncodec2.storage.card import with_card
from actioncodec2.storage.sealing import sealed
from tests.motion import chunks_of, episodes_of, joint_codec

HOSTILE = [
    *("a|b", "a\\|b", "ends\\", "`", "``x` ", " ", "```\n# Title", "\n---\nlicense: mit\n---\n"),
    *("<script>alert(1)</script>", "![x](x.png)", "www.example.com", "**$$x$$**", "&amp; <!--"),
    *("épaule 肩", "\u202egrip\r\u2028\x00\ud800", "{{ x }}: !!python/none #"),
]


@pytest.fixture(scope="module")
def codec():
    return joint_codec(unit="m")


def card_of(codec, **options):
    return with_card(sealed(codec.engine), codec.engine.definition, **options).card


def test_velocities_and_clipped_actions_are_described():
    assert "bounds each value" in card_of(ActionCodec2("lekiwi"))
    card = card_of(ActionCodec2("libero_v2"))
    assert card.count(", actions up to 1 in size |") == 6 and "velocity" not in card


def test_only_new_episodes_give_held_out_figures(codec, tmp_path):
    result = codec.evaluate(episodes_of(3, seed=1))
    codec.save_pretrained(tmp_path, evaluation=result)
    before, held_out = (tmp_path / "README.md").read_text().split("## Held-out figures")
    assert "| 2 |  | `m` | absolute | 1 | 0.01 |" in before
    assert "4 episodes with 240 frames" in before
    assert f"mean | {result.mean_tokens:.1f} |" in held_out
    assert f"| {result.column_max_error[1]:.4g} | {result.column_rmse[1]:.4g} |" in held_out
    for evaluation in (None, codec.evaluate(episodes_of(3))):
        held_out = card_of(codec, evaluation=evaluation).split("## Held-out figures")[1]
        assert "No held-out figures were measured" in held_out
        assert not re.search(r"\d", held_out)


def test_another_codec_s_evaluation_is_refused(codec, tmp_path):
    other = joint_codec(tolerance=0.02).evaluate(episodes_of(3, seed=1))
    for evaluation, message in [(other, "not of this one"), ({"rmse": 0}, "codec.evaluate")]:
        with pytest.raises(ActionCodec2Error, match=message):
            codec.save_pretrained(tmp_path, evaluation=evaluation)
    assert not list(tmp_path.iterdir())


def test_names_and_units_stay_text(codec):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    space = [Linear(at, 0.01, unit=name) for at, name in enumerate(HOSTILE)]
    named = ActionCodec2(ActionSpace(space, names=HOSTILE))
    evaluation = named.evaluate(episodes_of(len(HOSTILE), count=1, frames=6), horizon=5)
    text = card_of(named, evaluation=evaluation, repo_id='a"\n```\n<b>', variant="'\n```")
    card = ModelCard(text.encode().decode())
    assert card.data.to_dict() == yaml.safe_load(card_of(codec).split("---")[1])

    blocks = markdown.parse(card.text)
    inline = [child for block in blocks for child in block.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    kinds = [block.type for block in blocks]
    assert [kinds.count(kind) for kind in ("heading_open", "fence", "html_block")] == [5, 1, 0]
    cells = [blocks[at + 1].children for at, kind in enumerate(kinds) if kind == "td_open"]
    shown = [cell[0].content for cell in cells if [c.type for c in cell] == ["code_inline"]]
    read = [s.encode("ascii", "backslashreplace").decode("unicode_escape") for s in shown]
    assert read == [name for name in HOSTILE for _ in ("name", "unit")] * 2


@pytest.mark.parametrize("codec_fps", [None, 60])
def test_the_snippet_runs(tmp_path, monkeypatch, codec_fps):
    transformers = pytest.importorskip("transformers")
    codec = ActionCodec2(ActionSpace([Linear(range(3), 0.01)]), codec_fps=codec_fps)
    codec.save_pretrained(tmp_path / "path/to/this/folder")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(  # Loading as remote code has its own tests, in processes of their own.
        transformers.AutoProcessor,
        "from_pretrained",
        lambda source, trust_remote_code, **more: ActionCodec2.from_pretrained(source, **more),
    )
    actions, state = chunks_of(episodes_of(3), 10)
    names = {"actions": actions, "state": state, "fps": 30}
    card = (tmp_path / "path/to/this/folder/README.md").read_text()
    exec(re.search("```python(.*?)```", card, re.DOTALL)[1], names)
    assert np.abs(names["decoded"] - actions).max() <= 0.01


@pytest.mark.parametrize(
    ("change", "is_replaced"),
    [
        (lambda card: card, True),
        (lambda card: b"\xef\xbb\xbf" + card.replace(b"\n", b"\r\n").rstrip(), True),
        (lambda card: card.replace(b"tags:", b"license: mit\ntags:"), False),
        (lambda card: card + b"Recorded in our kitchen.\n", False),
        (lambda card: b"\xff\xfeM\x00", False),
        (lambda card: b"", False),
    ],
)
def test_a_card_is_replaced_until_it_is_edited(codec, tmp_path, change, is_replaced):
    path, other = tmp_path / "README.md", joint_codec(tolerance=0.02)
    codec.save_pretrained(tmp_path)
    path.write_bytes(changed := change(path.read_bytes()))
    other.save_pretrained(tmp_path)
    assert (other.fingerprint.encode() in path.read_bytes()) == is_replaced
    assert (path.read_bytes() == changed) != is_replaced


@pytest.mark.parametrize("name", ["adapter_config.json", "model.safetensors", "config.json"])
def test_a_policy_s_folder_gets_neither_card_nor_config(codec, tmp_path, name):
    (tmp_path / name).write_text("{}")
    written = codec.save_pretrained(tmp_path)
    assert not {str(tmp_path / "README.md"), str(tmp_path / "config.json")} & {*written}
    assert ActionCodec2.from_pretrained(tmp_path).fingerprint == codec.fingerprint


def test_trainer_saves_the_codec_beside_its_policy(codec, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("accelerate")
    import transformers

    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    policy = transformers.GPT2LMHeadModel(config)
    arguments = transformers.TrainingArguments(str(tmp_path), report_to=[], use_cpu=True)
    trainer = transformers.Trainer(policy, arguments, processing_class=codec)
    trainer.save_model()
    assert not (tmp_path / "README.md").exists()
    (tmp_path / "README.md").write_text("Our policy")
    trainer.save_model()
    assert (tmp_path / "README.md").read_text() == "Our policy"
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(loaded.lm_head.weight, policy.lm_head.weight)
    assert ActionCodec2.from_pretrained(tmp_path).fingerprint == codec.fingerprint


def test_the_card_names_the_end_id_if_rows_have_one(codec):
    assert f"ends in the id {codec.end_token_id}," in card_of(codec)
    older = codec.with_definition(replace(codec.engine.definition, ends_rows=False))
    assert "end_token_id" not in card_of(older)
