import json
import pickle
from collections import Counter
from functools import cache

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    CodecFamily,
    IdMap,
    Levels,
    Linear,
    Rotation,
    training,
)
from actioncodec2.cli import main
from actioncodec2.training import ChunkCollator, ChunkDataset, MixedDataset
from tests import commands
from tests.motion import episodes_of
from tests.small_codecs import recordings

ARM = ActionSpace([Linear(range(3), 0.01)])
WIDE = ActionSpace([Linear(range(9), 0.02), Levels([9], [0, 1])])
HAND = ActionSpace([Linear([0], 0.01, "delta"), Rotation([1, 2, 3], 0.03, "delta")])
SPACES, HORIZONS, SIZE = {"arm": ARM, "wide": WIDE}, {"arm": 12, "wide": 6, "hand": 8}, 520
EOS, OFFSET = 1, 10


def entry(name, space):
    return {"action_space": space, "episodes": iter(recordings(space)), "fps": HORIZONS[name]}


def fit(backend="auto", **options):
    robots = {name: entry(name, space) for name, space in SPACES.items()}
    return CodecFamily.fit(
        robots, SIZE, primitives="ramp", backend=backend, progress=False, **options
    )


family = cache(fit)


def chunk(name, space=None):
    episode = recordings(space or SPACES[name])[0]
    return episode[1 : 1 + HORIZONS[name]], episode[0]


def test_members_have_the_same_ids_and_keep_their_own_bounds():
    assert (
        list(family()) == ["arm", "wide"] and "leg" not in family() and family().get("leg") is None
    )
    for name, codec in family().items():
        assert codec.vocab_size == codec.pad_token_id == family().vocab_size == SIZE
        assert codec.measure_error(*chunk(name)).max() <= 1
        grammar = codec.grammar(5)
        assert grammar.mask(grammar.initial()).shape == (SIZE,)
        assert codec.encode(*chunk(name))[0][-1] == family().end_token_id == SIZE - 1
    # This id ends a track, and the arm has only one.
    with pytest.raises(ActionCodec2Error, match=f"id {SIZE - 2}"):
        family()["arm"].decode([[SIZE - 2, SIZE - 1]], 5, np.zeros(3))


def test_both_backends_fit_the_same_family(native):
    slow = family("numpy")
    assert slow.fingerprint == family().fingerprint
    assert slow["wide"].encode(*chunk("wide")) == family()["wide"].encode(*chunk("wide"))


def test_an_id_moves_every_robot_by_as_many_tolerances():
    moves = [
        codec.token_features()[:, :, : codec.action_space.width] for codec in family().values()
    ]
    lanes = [codec.engine.definition.tracks[0].columns[:3] for codec in family().values()]
    used = moves[0].any(axis=(1, 2))
    assert used.sum() > 100
    assert moves[0][..., lanes[0]][used] == pytest.approx(moves[1][..., lanes[1]][used], rel=0.02)


def test_a_small_dataset_is_not_drowned_and_weights_count():
    large, small = episodes_of(3, 40, seed=1), [3 * e for e in episodes_of(3, 2, seed=2)]

    def tokens(weight):
        robots = {"large": {"episodes": large}, "small": {"episodes": small, "weight": weight}}
        robots = {name: own | {"action_space": ARM, "fps": 12} for name, own in robots.items()}
        return CodecFamily.fit(robots, 700, progress=False)["small"].fit_summary.mean_tokens

    assert tokens(10) < tokens(1) < 0.9 * tokens(0.02)


def test_a_robot_joins_with_no_id_changed():
    grown = fit()
    before = grown.fingerprint, grown["arm"].fingerprint
    hand = grown.join("hand", progress=False, **entry("hand", HAND))
    assert (grown.fingerprint, grown["arm"].fingerprint) == before and grown["hand"] is hand
    assert hand.vocab_size == SIZE and hand.action_space.components[1].knot_spacing == 5
    assert hand.measure_error(*chunk("hand", HAND)).max() <= 1
    with pytest.raises(ActionCodec2Error, match="has a robot 'hand'"):
        grown.join("hand", **entry("hand", HAND))


def test_one_folder_holds_all_members_and_one_card(tmp_path):
    actions = episodes_of(3, seed=5)
    family().save_pretrained(
        tmp_path, evaluations={"arm": (held := family()["arm"].evaluate(actions))}
    )
    assert [path.name for path in tmp_path.glob("sparse_bpe*")] == ["sparse_bpe.json"]
    card = (tmp_path / "README.md").read_text()
    assert (
        f"| `arm` | 3 | {held.mean_tokens:.1f} |" in card
        and "| `wide` | 10 | not measured |" in card
    )
    loaded = CodecFamily.from_pretrained(tmp_path, fingerprint=family().fingerprint)
    for name, codec in pickle.loads(pickle.dumps(loaded)).items():
        assert codec.fingerprint == family()[name].fingerprint and codec.vocab_size == SIZE
        assert ActionCodec2.from_pretrained(tmp_path, robot=name).fingerprint == codec.fingerprint
    for robot in (None, "leg"):
        with pytest.raises(ActionCodec2Error, match="Pass robot=.*one of arm, wide"):
            ActionCodec2.from_pretrained(tmp_path, robot=robot)
    loaded["arm"].save_pretrained(tmp_path / "one", code=False)
    with pytest.raises(ActionCodec2Error, match="holds one codec"):
        CodecFamily.from_pretrained(tmp_path / "one")
    with pytest.raises(ActionCodec2Error, match="leave out robot="):
        ActionCodec2.from_pretrained(tmp_path / "one", robot="arm")
    loaded["arm"].fit(actions, 12, vocab_size=200, progress=False)
    with pytest.raises(ActionCodec2Error, match="do not call fit on a member"):
        loaded.save_pretrained(tmp_path)


def test_a_batch_may_mix_robots_and_horizons():
    names = ["wide", "arm", "arm"]
    (actions, states), horizons = map(list, zip(*map(chunk, names), strict=True)), [6, 12, 4]
    actions[2] = actions[2][:4]
    rows = family().encode(names, actions, states)
    decoded = family().decode(names, rows, horizons, states)
    assert all(np.abs(a - b).max() <= 0.02 for a, b in zip(decoded, actions, strict=True))
    assert family().decode(names[:2], rows[:2], None, states[:2])[1].shape == (12, 3)
    with pytest.raises(ActionCodec2Error, match="Row 0, of 'arm': .*not valid"):
        family().decode(["arm"], rows[:1], 6, states[1:2])
    with pytest.raises(ActionCodec2Error, match="rows has 2 items, and robots has 3"):
        family().decode(names, rows[:2], horizons, states)


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "num_return_sequences": 2}, {"num_beams": 2}]
)
def test_a_model_generates_each_prompt_under_its_own_grammar(options):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 2, "eos_token_id": EOS}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=SIZE + OFFSET, pad_token_id=0, **sizes)
    ).eval()
    names = ["wide", "arm", "wide"]
    processor = family().logits_processor(names, 2, EOS, horizons=[2, 3, 1], token_offset=OFFSET)
    processor = pickle.loads(pickle.dumps(processor))
    options = options | {
        "logits_processor": [processor],
        "max_new_tokens": processor.max_new_tokens,
    }
    batches = processor.decode(
        model.generate(torch.full((3, 2), 3), **options), [chunk(name)[1] for name in names]
    )
    assert [batch.actions.shape[1:] for batch in batches] == [(2, 10), (3, 3), (1, 10)]
    assert not any(batch.truncated.any() for batch in batches)


def test_one_id_map_serves_every_member_and_no_other_vocabulary(tmp_path):
    transformers, tokenizers = (
        pytest.importorskip("transformers"),
        pytest.importorskip("tokenizers"),
    )
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "</s>": 1}, "?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    ids = IdMap.appended(family()["arm"], tokenizer)
    tokenizer.save_pretrained(tmp_path)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for codec in (
        family(),
        family()["wide"],
        family()["wide"].for_action_space("pusht", primitives="ramp"),
    ):
        assert IdMap.appended(codec, tokenizer) == ids and len(tokenizer) == 2 + SIZE
    with pytest.raises(ActionCodec2Error, match="holds the tokens of codec"):
        IdMap.appended(ActionCodec2("pusht"), tokenizer)
    mixed = MixedDataset({n: ChunkDataset(family()[n], recordings(s)) for n, s in SPACES.items()})
    collate = ChunkCollator(family(), tokenizer, lambda item: [0], return_tensors="np")
    items = [mixed[0], mixed[-20]]
    for labels, item in zip(collate(items)["labels"], items, strict=True):
        assert [*ids.to_codec(labels[labels > 1]), SIZE - 1] == item["input_ids"]


def test_datasets_are_mixed_by_weight_and_none_loses_an_item():
    datasets = {"a": [{"n": n} for n in range(30)], "b": [{"n": n} for n in range(4)]}
    items = [(item["robot"], item["n"]) for item in MixedDataset(datasets, {"b": 0.5})]
    assert Counter(robot for robot, _ in items) == {"a": 30, "b": 15} and len(set(items)) == 34
    with pytest.raises(ActionCodec2Error, match="unknown field 'c'"):
        MixedDataset(datasets, {"c": 1})


@pytest.mark.parametrize(
    ("robots", "message"),
    [
        ({}, "number of robots"),
        ([ARM], "dict of dicts"),
        ({"a/b": {}}, "robot's name 'a/b'"),
        ({"arm": {"action_space": ARM}}, "lacks the field 'episodes'"),
        ({"arm": {"action_space": ARM, "episodes": [], "fps": 5, "weight": 0}}, "weight of 'arm'"),
        (
            {"arm": {"action_space": ARM, "episodes": [np.zeros((9, 2))], "fps": 5}},
            "Robot 'arm': Episode 0",
        ),
    ],
)
def test_bad_robots_are_named(robots, message):
    with pytest.raises(ActionCodec2Error, match=message):
        CodecFamily.fit(robots, progress=False)


def write_family_file(folder):
    for name, width in (("arm", 3), ("leg", 2)):
        (folder / name).mkdir()
        for number, episode in enumerate(episodes_of(width, 6, seed=width)):
            np.save(folder / name / f"{number}.npy", episode)
    (folder / "space.json").write_text(json.dumps(ARM.to_dict()))
    robots = {"arm": {"data": "arm", "action_space": "space.json", "fps": 10}}
    robots["leg"] = {
        "data": "leg",
        "mode": "absolute",
        "tolerance": [0.01, 0.02],
        "horizon": 6,
        "weight": 2,
    }
    (folder / "robots.json").write_text(json.dumps(robots))
    return str(folder / "robots.json")


def test_the_command_fits_and_evaluates_a_family(tmp_path, capsys):
    file, out = write_family_file(tmp_path), str(tmp_path / "out")

    def run(*words, status=0):
        assert main([*words, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    fitted = run("fit-family", file, "--out", out, "--vocab-size=500", "--primitives=ramp")[
        "robots"
    ]
    measured = run("eval-family", out, file)["robots"]
    for name in ("arm", "leg"):
        assert measured[name]["measured_on"] == "held_out"
        assert measured[name]["tokens_per_chunk"] == fitted[name]["tokens_per_chunk"]
    (first, second) = run("inspect", out, "--robot=leg")["action_space"]["components"]
    assert (first["primitives"], second["tolerance"]) == ("ramp", [0.02])
    (tmp_path / "robots.json").write_text('{"arm": {"data": "arm", "fps": "fast"}}')
    assert "robot 'arm': argument --fps" in run("fit-family", file, "--out", out, status=1)["error"]


@pytest.mark.parametrize(
    ("in_files", "fitted", "warning"),
    [
        ([None, None], ["ramp", "ramp"], None),
        (["ramp", None], ["ramp", "ramp"], None),
        (["step", None], ["step", "step"], "the family has none"),
        (["step", "ramp"], ["step", "ramp"], "different motions"),
    ],
)
def test_the_command_never_mixes_steps_and_ramps_silently(
    tmp_path, capsys, in_files, fitted, warning
):
    robots = {}
    for name, kind in zip("ab", in_files, strict=True):
        robots[name] = {"data": str(commands.saved(tmp_path / name, commands.arm())), "fps": 10}
        if kind:
            space = ActionSpace([Linear(range(3), 0.02, primitives=kind)])
            (tmp_path / f"{name}.json").write_text(json.dumps(space.to_dict()))
            robots[name]["action_space"] = f"{name}.json"
    (file := tmp_path / "robots.json").write_text(json.dumps(robots))
    result = commands.run(capsys, "fit-family", file, "--out", tmp_path / "out", "--vocab-size=500")
    members = CodecFamily.from_pretrained(tmp_path / "out").values()
    assert [codec.action_space.moving[0].primitives for codec in members] == fitted
    assert [warning in text for text in result["warnings"]] == [True] * bool(warning)


def test_the_command_takes_steps_if_there_are_too_few_ids_for_ramps(tmp_path, capsys):
    episodes = [np.hstack([each, each[:, :1] * 0]) for each in commands.pushes(6)]
    robot = {"data": str(commands.saved(tmp_path / "arm", episodes)), "horizon": 5}
    file, out = tmp_path / "robots.json", tmp_path / "out"
    file.write_text(json.dumps({"arm": robot | {"action_space": "bridge", "tolerance": 0.001}}))
    words = "fit-family", file, "--out", out

    def needed(kind):
        refusal = commands.run(capsys, *words, "--vocab-size=9", "--primitives", kind, status=1)
        return int(refusal["error"].split("needs ")[1].split()[0])

    assert (few := needed("step")) < needed("ramp")
    assert "too few ids for ramps" in commands.run(capsys, *words, "--vocab-size", few)["said"]
    assert CodecFamily.from_pretrained(out)["arm"].action_space.moving[0].primitives == "step"


def test_a_model_gets_its_embeddings_from_the_lanes_that_all_robots_share():
    features, arm = family().token_features(), family()["arm"]
    own, lanes = arm.token_features(), arm.engine.definition.tracks[0].columns
    used = own.any(axis=(1, 2))
    assert features.shape[::2] == (SIZE, 20) and features[:-2].any(axis=(1, 2)).all()
    assert features[used][..., :3] == pytest.approx(own[used][..., lanes], rel=0.02)
    pytest.importorskip("torch")
    assert training.ModelAids(family(), 8).embeddings().shape == (SIZE, 8)


def test_a_card_keeps_its_figures_when_a_robot_joins(tmp_path):
    held = family()["arm"].evaluate(episodes_of(3, seed=5))
    CodecFamily(family()).save_pretrained(tmp_path, evaluations={"arm": held}, code=False)
    grown = pickle.loads(pickle.dumps(CodecFamily.from_pretrained(tmp_path)))
    grown.join("hand", progress=False, **entry("hand", HAND))
    grown.save_pretrained(tmp_path)
    assert f"| `arm` | 3 | {held.mean_tokens:.1f} |" in (tmp_path / "README.md").read_text()
    with pytest.raises(ActionCodec2Error, match="Robot 'wide': This evaluation is of the codec"):
        grown.save_pretrained(tmp_path, evaluations={"wide": held})
    saved = (tmp_path / "processor_config.json").read_text()
    for key, value in [("chunks", "<b>"), ("column_rmse", [1]), ("fingerprint", ""), ("fps", [])]:
        manifest = json.loads(saved)
        manifest["codec"]["robots"][0]["evaluation"][key] = value
        (tmp_path / "processor_config.json").write_text(json.dumps(manifest))
        with pytest.raises(ActionCodec2Error, match="The evaluation of 'arm'"):
            CodecFamily.from_pretrained(tmp_path)


def test_a_member_that_was_fitted_again_is_refused_wherever_it_is_used():
    broken = pickle.loads(pickle.dumps(family()))
    broken["arm"].fit(recordings(ARM), 12, vocab_size=200, progress=False)
    for use in (lambda: broken.vocab_size, lambda: broken.decode(["arm"], [[]])):
        with pytest.raises(ActionCodec2Error, match="do not call fit on a member"):
            use()
    for members in ({}, {"arm": 3}, {"a/b": family()["arm"]}):
        with pytest.raises(ActionCodec2Error, match="CodecFamily.fit|name 'a/b'"):
            CodecFamily(members)


def test_a_robot_that_cannot_join_is_not_told_to_fit():
    leap = np.repeat([[0.0], [90.0]], 20, axis=0)
    space = ActionSpace([Linear([0], 0.001)])
    with pytest.raises(ActionCodec2Error, match="frame 20.*move of 90.*fit the family again"):
        family().join("leaper", action_space=space, episodes=[leap], fps=20, progress=False)
    assert "leaper" not in family()


def test_each_row_of_a_batch_has_its_own_options():
    names = ["wide", "arm"]
    actions, states = zip(*map(chunk, names), strict=True)
    rows, frames = family().encode(names, actions, states, max_tokens=25, overflow="shorten")
    for got, wanted in zip(family().decode(names, rows, frames, states), actions, strict=True):
        assert np.abs(got - wanted[: len(got)]).max() <= 0.02
    padded = np.array([row + [SIZE] * (30 - len(row)) for row in rows])
    masked = family().decode(names, padded, frames, states, attention_mask=padded < SIZE)
    assert np.array_equal(masked[1], family().decode(names, rows, frames, states)[1])
    lasts = [chunk[-1] for chunk in actions]
    held = family().decode(
        names, [[], []], np.int64(2), states, complete=False, last_commands=lasts
    )
    assert all(np.allclose(got, last) for got, last in zip(held, lasts, strict=True))
    with pytest.raises(ActionCodec2Error, match="Pass last_commands"):
        family().decode(names, rows, frames, states, last_command=lasts[0])


def test_second_order_robots_each_start_from_their_own_step():
    space = ActionSpace([Linear([0], 0.01, order=2)])
    robot = {"action_space": space, "episodes": episodes_of(1), "fps": 8}
    own, steps = CodecFamily.fit({"a": robot}, SIZE, progress=False), [[0.1], [-0.2]]
    actions = np.arange(1, 9)[:, None] * np.array(steps)[:, None]
    given = {"current_states": [[0], [0]], "previous_first_orders": steps}
    assert own.encode(["a", "a"], actions, **given) == [[own.end_token_id]] * 2
    assert np.allclose(own.decode(["a", "a"], [[own.end_token_id]] * 2, **given), actions)
    pytest.importorskip("torch"), pytest.importorskip("transformers")
    processor = own.logits_processor(["a", "a"], 1, EOS, token_offset=OFFSET)
    assert np.allclose(processor.decode([[3, EOS]] * 2, **given)[1].actions, actions[1])


def test_a_mixed_processor_follows_its_prompts():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("transformers")
    processor = family().logits_processor(["wide", "arm"], 1, EOS, token_offset=OFFSET)
    first = processor(torch.tensor([[3], [4]]), torch.zeros(2, SIZE + OFFSET))
    processor.prompt_length = 2
    assert processor(torch.tensor([[3, 3], [4, 4]]), torch.zeros(2, SIZE + OFFSET)).equal(first)
    with pytest.raises(ActionCodec2Error, match="a name for each prompt"):
        processor(torch.arange(2, 10).view(4, 2), torch.zeros(4, SIZE + OFFSET))


def test_what_serves_one_robot_asks_for_a_member():
    calls = [ChunkDataset, ChunkDataset.wrap, training.consensus]
    for call in (*calls, lambda codec, _: training.DecoderState(codec, 5)):
        with pytest.raises(ActionCodec2Error, match=r"such as family\['arm'\]"):
            call(family(), [])
    assert family().library.IdMap is IdMap and family().pad_token_id == SIZE


def test_a_mixed_batch_keeps_its_order():
    own = {n: ChunkDataset(family()[n], recordings(s), state_noise=0) for n, s in SPACES.items()}
    mixed, indices = MixedDataset(own), [200, 3, -1, 40, 3]
    for item, index in zip(mixed.__getitems__(indices), indices, strict=True):
        assert all(np.array_equal(item[key], value) for key, value in mixed[index].items())
    with pytest.raises(ActionCodec2Error, match="The dataset of 'a'"):
        MixedDataset({"a": iter([])})
