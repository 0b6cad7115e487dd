"""The command serves a real policy."""

import numpy as np
import pytest

from actioncodec2.serving import PolicyServer
from tests.commands import run


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_both_clients_get_what_the_policy_plans(tmp_path, capsys, monkeypatch, remote, openpi):
    torch = pytest.importorskip("torch")
    from tests.policy.backbones import CAMERA, items_for, new_policy, picture, train

    policy, items = new_policy("smolvlm", max_tokens=400), items_for("smolvlm")
    train(policy, items, steps=1)
    policy.save_pretrained(tmp_path)
    state = {"current_state": items[0]["current_state"]}
    seen = state | {CAMERA: torch.tensor(picture(0)).permute(2, 0, 1) / 255, "task": "Go"}
    torch.manual_seed(0)
    wanted = np.concatenate([*policy.plan(seen, samples=2)])

    def use(server):
        client, theirs = remote(server), openpi(server)
        assert client.terms(seen).codec.fingerprint == policy.codec.fingerprint
        torch.manual_seed(0)
        assert np.array_equal(client.act(seen), wanted)
        sent, image = state | {"prompt": "Go"}, picture(0).transpose(2, 0, 1)
        torch.manual_seed(0)
        assert np.array_equal(theirs.infer(sent | {"images": {"high": image}})["actions"], wanted)
        with pytest.raises(RuntimeError, match=f"images.low.*trained with.*{CAMERA}"):
            theirs.infer(sent | {"images": {"low": image}})
        raise KeyboardInterrupt

    monkeypatch.setattr(PolicyServer, "wait", use)
    words = ["--port=0", "--samples=2", "--device=cpu", "--dtype=float32"]
    result = run(capsys, "serve", tmp_path, *words, f"--rename=images/high={CAMERA}")
    assert result["url"].startswith("ws://127.0.0.1:") and result["url"] in result["said"]


def test_options_are_refused_before_the_model_is_loaded(tmp_path, capsys):
    for option, status, error in [
        ("--host=0.0.0.0", 1, "needs a key"),
        ("--samples=0", 1, "--samples is 0"),
        ("--rename=top", 2, "SENT=KEY"),
    ]:
        assert error in run(capsys, "serve", tmp_path, "--port=0", option, status=status)["error"]
