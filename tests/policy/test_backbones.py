"""The policy on each kind of backbone: it samples what it trains, and it sees."""

import numpy as np
import pytest
import torch

from actioncodec2.policy import Policy
from tests.policy.backbones import CAMERA, KINDS, SEEING, backbone, items_for, new_policy, train


@pytest.mark.parametrize("decoder_state", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_cached_loop_equals_one_training_pass_with_unequal_prompts(kind, decoder_state):
    policy, items = new_policy(kind, decoder_state=decoder_state), items_for(kind)
    for index, item in enumerate(items):
        item["task"] = "pick it up"[: 1 + 4 * index]
    if kind in SEEING:
        items[1][CAMERA] = np.random.default_rng(0).integers(0, 255, (16, 32, 3), np.uint8)
    train(policy, items, steps=10)
    *_, drafts = policy.write(policy.collate.observed(items), 4)
    assert all(draft.is_whole for draft in drafts)
    assert len({len(draft.ids) for draft in drafts}) > 2, "rows must end at different times"
    sampled = [items[at // 4] | {"input_ids": draft.ids} for at, draft in enumerate(drafts)]
    together = policy.log_probs(sampled)
    assert together.requires_grad
    np.testing.assert_allclose(together.detach(), [d.log_prob for d in drafts], atol=1e-3)
    alone = torch.cat([policy.log_probs([item]) for item in sampled[::4]])
    torch.testing.assert_close(alone, together[::4], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_is_read_as_the_model_itself_reads_it(kind):
    from actioncodec2.policy.backbone import Reading

    policy, (item, *_) = new_policy(kind), items_for(kind)
    prompt, more = policy.collate([item])["prompt"], torch.tensor([[10, 11, 12]])
    marks = {"attention_mask": 1, "token_type_ids": 1, "mm_token_type_ids": 0}
    whole = prompt | {"input_ids": torch.cat([prompt["input_ids"], more], 1)}
    for name in marks.keys() & prompt.keys():
        whole[name] = torch.nn.functional.pad(prompt[name], (0, 3), value=marks[name])
    model = backbone(kind)[0].base_model.eval()
    ours = Reading(policy.backbone, prompt, False).read(model.get_input_embeddings()(more))
    torch.testing.assert_close(ours, model(**whole).last_hidden_state[:, -4:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_chunks_that_differ_only_in_their_image_are_learnt_saved_and_told_apart(kind, tmp_path):
    policy, items = new_policy(kind), items_for(kind)
    train(policy, items)
    policy.save_pretrained(tmp_path)
    loaded, tolerances = Policy.from_pretrained(tmp_path), policy.codec.action_space.tolerances
    torch.testing.assert_close(loaded.log_probs(items), policy.log_probs(items))
    for item in items:
        observation = {k: item[k] for k in (CAMERA, "task", "current_state") if k in item}
        assert (np.abs(loaded.act(observation) - item["actions"]) <= tolerances).all()
