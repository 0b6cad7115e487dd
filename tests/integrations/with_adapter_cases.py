"""`with_adapter` from the page's configuration to a served chunk, with the real JAX.

test_openpi_jax.py runs these.
"""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from actioncodec2.integrations.openpi import with_adapter
from tests.adapter.adapters import HORIZON, case, refused
from tests.integrations import openpi_stand_ins as openpi
from tests.integrations.pages import snippet
from tests.text_tokenizers import SIZE

# Nearly all the time of these tests goes into compiling.
jax.config.update("jax_disable_most_optimizations", True)
ADAPTER, CHUNKS, STATES = case("steps_with_state")


@pytest.fixture
def config(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    openpi.install(monkeypatch)
    module = {**vars(openpi), "_CONFIGS": []}
    exec(snippet("openpi", "TrainConfig("), module)
    (config,) = module["_CONFIGS"]
    return replace(config, model=replace(config.model, action_horizon=HORIZON))


def ends(config):
    """The tokenizer that stands before the model, and the transform after it."""
    transforms = config.data.create(None, config.model).model_transforms
    return transforms.inputs[0].tokenizer, transforms.outputs[0]


def trained(config, adapter=ADAPTER):
    """The weights of a policy that has learnt the first chunk."""
    adapter.save_pretrained("my-tokenizer")
    tokens = ends(config)[0].tokenize("go", STATES[0], CHUNKS[0])[0]
    weights = {key: own.value for key, own in config.model.create(None).actioncodec2.items()}
    return {"PaliGemma": np.arange(SIZE) == tokens[1:, None], "actioncodec2": weights}


def served(config, weights, seed=0, **options):
    model = config.model.load(jax.tree.map(lambda x: jnp.asarray(x, jnp.bfloat16), weights))
    writer, read = ends(config)
    seen = openpi.observation(*writer.tokenize("go", STATES[0], None)[:2])
    rows = jax.jit(lambda rng: model.sample_actions(rng, seen, **options))(jax.random.key(seed))
    row = jax.tree.map(lambda x: np.asarray(x[0]), rows)
    return read({"actions": row, "state": STATES[0]})["actions"]


def test_a_checkpoint_is_served_with_its_own_adapter_whatever_the_folder_holds(config):
    weights = trained(config)
    case("ramps").adapter.save_pretrained("my-tokenizer")
    chunk = served(with_adapter(config, "my-tokenizer"), weights)
    assert np.abs(chunk[:, :3] - CHUNKS[0]).max() <= ADAPTER.tolerance
    assert chunk.shape == (HORIZON, 7) and not chunk[:, 3:].any()


def test_noise_gives_a_whole_row_and_a_temperature_varies_it(config):
    weights = trained(config, case("unfitted_ramps").adapter)
    weights["PaliGemma"] = np.random.default_rng(0).normal(size=weights["PaliGemma"].shape)
    greedy, sampled = served(config, weights), served(config, weights, temperature=1.0)
    assert greedy.shape == sampled.shape == (HORIZON, 7) and not np.array_equal(greedy, sampled)


def test_the_step_limit_and_logits_that_are_nan_are_named(config):
    weights, (row,) = trained(config), ADAPTER(CHUNKS[0], state=STATES[0])
    steps = len("Action: ") + len(row)
    served(with_adapter(config, "deleted", max_decoding_steps=steps), weights)
    with refused(f"reached max_decoding_steps={steps - 1} "):
        served(with_adapter(config, "my-tokenizer", max_decoding_steps=steps - 1), weights)
    with refused("logits are NaN"):
        served(config, weights | {"PaliGemma": weights["PaliGemma"] * np.nan})


def test_the_statistics_come_before_the_adapter_and_workers_get_the_models_own(config):
    writer, _ = ends(config)
    ADAPTER.save_pretrained("my-tokenizer")
    sent = pickle.dumps(writer)
    case("ramps").adapter.save_pretrained("my-tokenizer")
    example = "go", STATES[0], CHUNKS[0]
    tokens = pickle.loads(sent).tokenize(*example)[0]
    assert np.array_equal(tokens, config.model.tokenizer().tokenize(*example)[0])
    assert config.model.carried.adapter.fingerprint == ADAPTER.fingerprint
    with refused(f"A chunk has 4 frames, but the model's action_horizon is {HORIZON}"):
        writer.tokenize("go", STATES[0], CHUNKS[0, ::2])


def test_checkpoints_keep_their_statistics_where_only_a_wrapped_config_looks(config):
    for wrapped in (config, with_adapter(config, "another")):
        data = wrapped.data.create(None, wrapped.model)
        assert data.asset_id == "my-lab/arm/needs_actioncodec2_with_adapter"


def test_training_starts_from_a_checkpoint_without_an_adapter(config):
    loaded = config.weight_loader.load({"PaliGemma": "shape", "actioncodec2": "own"})
    assert loaded == {"PaliGemma": config.weight_loader.path, "actioncodec2": "own"}


def test_a_config_that_would_train_on_other_ids_is_refused(config):
    class Own(openpi.Pi0FASTConfig):
        pass

    class Bare:
        def create(self, *_):
            return openpi.DataConfig(openpi.Group([], []))

    for call, message in [
        (lambda: with_adapter(config.model, "a"), "pass one of openpi's TrainConfigs"),
        (lambda: with_adapter(config, ADAPTER), "save it"),
        (lambda: with_adapter(config, "a", max_decoding_steps=0), "max_decoding_steps is 0"),
        (lambda: with_adapter(replace(config, model=Own()), "a"), "must be a Pi0FASTConfig"),
        (lambda: ends(replace(config, model=openpi.Pi0FASTConfig())), "replaced after"),
        (lambda: ends(with_adapter(replace(config, data=Bare()), "a")), "0 TokenizeFASTInputs"),
    ]:
        with refused(message):
            call()
