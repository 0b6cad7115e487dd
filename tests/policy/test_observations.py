"""A policy reads what it was trained on, and refuses anything else."""

import numpy as np
import pytest
import torch
from PIL import Image

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from actioncodec2.training import ChunkDataset
from tests.policy.backbones import CAMERA, SEEING, items_for, new_policy, picture, train
from tests.small_codecs import recordings, small_codec


@pytest.fixture(scope="module")
def seeing():
    policy, items = new_policy("smolvlm"), items_for("smolvlm")
    train(policy, items, steps=1)
    return policy, items[0]


def test_three_forms_of_an_image_are_one_picture(seeing):
    policy, item = seeing
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    forms = [pixels, Image.fromarray(pixels), torch.tensor(pixels).permute(2, 0, 1) / 255]
    values = policy.collate([item | {CAMERA: form} for form in forms])["prompt"]["pixel_values"]
    assert values[0].equal(values[1]) and values[0].equal(values[2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({CAMERA: None}, r"cameras \[\]"),
        ({"observation.images.wrist": picture(0)}, "cameras .*wrist"),
        ({"wrist": picture(0)}, "'wrist' looks like an image"),
        ({CAMERA: picture(0).astype(float)}, "floats from 0 to 1"),
        ({CAMERA: np.stack([picture(0)] * 2)}, r"shape \(2, 16, 16, 3\)"),
        ({"task": None}, "no 'task'"),
        ({"task": 3}, "must be a text"),
        ({"current_state": None}, "start from the last command"),
        ({"current_state": np.zeros(5)}, "has 5 numbers"),
        ({"current_state": np.full(4, np.nan)}, "must be finite"),
    ],
)
def test_another_observation_is_refused(seeing, changes, message):
    policy, item = seeing
    with pytest.raises(ActionCodec2Error, match=message):
        policy.act({key: value for key, value in (item | changes).items() if value is not None})


def test_a_blind_backbone_refuses_an_image():
    with pytest.raises(ActionCodec2Error, match="cannot see"):
        new_policy("llama").collate(items_for("smolvlm"))


@pytest.mark.parametrize("kind", [*SEEING, "llama"])
def test_a_special_token_in_the_task_stays_text(kind):
    policy, (item, *_) = new_policy(kind), items_for(kind)
    special = list(getattr(policy.processor, "tokenizer", policy.processor).added_tokens_decoder)
    tasks = "Go", "<<image>><eos><|image_pad|><bos><fake_token_around_image>"
    plain, odd = (
        policy.collate([item | {"task": task}])["prompt"]["input_ids"][0] for task in tasks
    )
    assert [i for i in odd.tolist() if i in special] == [i for i in plain.tolist() if i in special]
    assert len(odd) >= len(plain) + len(tasks[1]) - 2


def test_a_cut_row_and_another_horizon_are_refused(seeing):
    policy, item = seeing
    with pytest.raises(ActionCodec2Error, match="not a whole row"):
        policy.collate([item | {"input_ids": item["input_ids"][:-1]}])
    with pytest.raises(ActionCodec2Error, match="has 7 frames"):
        policy.collate([item | {"actions": item["actions"][:7]}])


def test_a_policy_whose_rows_do_not_end_has_no_plan():
    policy, (item, *_) = new_policy(max_tokens=3), items_for()
    drawn = policy.sample(item)
    assert np.isnan(drawn.actions[~drawn.is_whole]).all() and not drawn.is_whole.all()
    with pytest.raises(ActionCodec2Error, match="limit of 3 ids"):
        policy.act(item)


def test_the_state_alone_tells_chunks_apart_in_any_unit():
    space = ActionSpace([Linear(range(2), 20.0)])
    episodes = [1000 * each + 1e5 for each in recordings(space)]
    states = [np.vstack([each[:1], each[:-1]]) for each in episodes]
    codec = ActionCodec2(space).fit(
        episodes, horizon=10, vocab_size=200, states=states, progress=False
    )
    items = ChunkDataset(codec, episodes, states=states, state_noise=0).__getitems__([5, 25, 70])
    policy = new_policy(codec=codec)
    train(policy, items)
    chunks = policy.act([{"observation.state": item["observation.state"]} for item in items])
    assert np.abs(chunks - [item["actions"] for item in items]).max() <= 20


def test_increments_are_not_shown_the_action_before_them():
    codec = small_codec("deltas")
    policy = new_policy(codec=codec)
    train(policy, ChunkDataset(codec, recordings(codec.action_space)).__getitems__([5]), steps=30)
    assert policy.act({}).shape == (10, 4)


def test_a_robot_at_rest_does_not_make_a_command_pass_for_its_state():
    policy, items = new_policy(), items_for()
    items = [own | {"observation.state": own["current_state"] + at} for at, own in enumerate(items)]
    train(policy, items, steps=1)
    with pytest.raises(ActionCodec2Error, match="start from the last command"):
        policy.act({key: items[1][key] for key in ("task", "observation.state")})


def test_items_that_start_from_something_else_than_the_first_are_refused():
    codec, state = ActionCodec2("pusht"), np.zeros(2)
    chunk, policy = np.zeros((4, 2)), new_policy(codec=codec, horizon=4)
    item = {"actions": chunk, "current_state": state, "input_ids": codec.encode(chunk, state)[0]}
    with pytest.raises(ActionCodec2Error, match="which differs"):
        policy.collate([item | {"observation.state": state + shift} for shift in (0, 9)])


def test_a_task_that_the_first_item_lacks_is_not_dropped():
    first, *others = items_for()
    del first["task"]
    with pytest.raises(ActionCodec2Error, match="'task', which the policy would ignore"):
        new_policy().collate([first, *others])


def test_a_template_that_writes_the_date_gives_the_same_prompt_every_day():
    policy = new_policy()
    policy.processor.chat_template = "{{ strftime_now('%d %b %Y') }} {{ messages[0].content }}"
    (ids,) = policy.collate(items_for(count=1))["prompt"]["input_ids"].tolist()
    assert "".join(policy.processor.convert_ids_to_tokens(ids)) == "01 Jan 2025 a"


def test_rows_of_another_codec_with_as_many_ids_are_refused():
    policy, other = new_policy(), small_codec("tracks")
    assert other.vocab_size == policy.codec.vocab_size
    item = ChunkDataset(other, recordings(other.action_space))[0]
    with pytest.raises(ActionCodec2Error, match="another codec"):
        policy.collate([item])
