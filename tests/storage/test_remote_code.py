"""Loading through transformers, in processes that cannot import the installed library."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear
from actioncodec2.jobs.synthetic import synthetic_episode
from actioncodec2.kernels.project_files import code_files
from tests.test_family import family


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


pytestmark = needs("transformers")

PRELUDE = """
import sys
sys.modules.update(dict.fromkeys({hidden}))
import json, os, pickle, shutil, warnings
from pathlib import Path
import numpy as np
import pytest
from transformers import AutoConfig, AutoModel, AutoProcessor
case = {{key: np.array(value) if key != "rows" else value
        for key, value in json.loads(Path("case.json").read_text()).items()}}
def load(folder, auto=AutoProcessor, **options):
    return auto.from_pretrained(folder, trust_remote_code=True, **options)
def encode(codec):
    return codec.encode(case["actions"], current_state=case["states"])
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a saved codec, and with what the installed library makes of some chunks."""
    root = tmp_path_factory.mktemp("remote")
    episode = synthetic_episode(np.random.default_rng(0))
    joints = Linear(columns=range(6), tolerance=0.01, mode="absolute")
    codec = ActionCodec2(ActionSpace([joints, Levels(columns=[6], values=[0, 1])]))
    codec.fit([episode], fps=30, horizon=10, vocab_size=400).save_pretrained(root / "arm.v1")
    windows = episode[:44].reshape(4, 11, 7)
    actions, states = windows[:, 1:], windows[:, 0]
    rows = codec.encode(actions, current_state=states)
    decoded = codec.decode(rows, horizon=10, current_state=states)
    arrays = {"episode": episode, "actions": actions, "states": states, "decoded": decoded}
    case = {"rows": rows, **{name: array.tolist() for name, array in arrays.items()}}
    (root / "case.json").write_text(json.dumps(case))
    return root


@pytest.fixture
def run(saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)

    def run_script(body, hidden):
        script = PRELUDE.format(hidden=["actioncodec2", *hidden])
        script += "if __name__ == '__main__':" + textwrap.indent(textwrap.dedent(body), "    ")
        (tmp_path / "script.py").write_text(script)
        environment = {
            **os.environ,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_MODULES_CACHE": str(tmp_path / "hf/modules"),
            "HF_HUB_OFFLINE": "1",
            "ACTIONCODEC2_CACHE": str(tmp_path / "kernels"),
            "ACTIONCODEC2_CXXFLAGS": "-O0",  # The same ids, from a much shorter build.
        }
        result = subprocess.run(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run_script


def test_the_kit_is_reached_through_the_codec_and_its_dataset_pickles(run):
    body = """
    codec = load("arm.v1", backend="numpy")
    library = codec.library
    dataset = library.training.ChunkDataset(codec, [case["episode"]])
    import subprocess
    reader = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[3]['input_ids'])"
    read = subprocess.check_output([sys.executable, "-c", reader], input=pickle.dumps(dataset))
    assert json.loads(read) == dataset[3]["input_ids"]

    ids = library.IdMap(codec.vocab_size, 1)
    stream = codec.stream(10, case["states"][0])
    logits = np.random.default_rng(0).random(codec.vocab_size + 1)
    assert len(list(library.sample(lambda _: logits, stream, eos_token_id=0, id_map=ids))) == 10
    with pytest.raises(library.ActionCodec2Error, match="pip install torch"):
        library.training.ModelAids
    """
    run(body, ["torch"])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_processor_compiles_on_demand_and_needs_no_torch(run):
    body = """
    codec = load("arm.v1")
    assert codec.backend == "native"
    assert encode(codec) == case["rows"]
    decoded = codec.decode(case["rows"], horizon=10, current_state=case["states"])
    assert np.array_equal(decoded, case["decoded"])
    assert load("arm.v1", AutoConfig).model_type == "actioncodec2"

    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(encode, codec).result() == case["rows"]

    # The copy saves all of itself again, and can be refitted.
    codec.save_pretrained("copy")
    def contents(folder):
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {path.relative_to(folder): path.read_bytes() for path in files}
    assert contents("copy") == contents("arm.v1")
    codec.fit([case["episode"]], fps=30, horizon=10, vocab_size=350).save_pretrained("copy")
    assert encode(load("copy")) == encode(codec) != case["rows"]

    # Another revision of the code is another package, which shares the build.
    shutil.copytree("arm.v1", "other/arm.v1")
    with open("other/arm.v1/runtime/codec.py", "a") as file:
        file.write("ActionCodec2.revised = True")
    other = load("other/arm.v1")
    assert other.revised and not hasattr(load("arm.v1"), "revised")
    assert (other.backend, encode(other)) == ("native", case["rows"])
    assert len(list(Path("kernels").glob("*.so"))) == 1
    """
    run(body, hidden=["torch"])


def test_clones_and_interrupted_saves_load_and_damaged_folders_are_refused(run, saved, tmp_path):
    clone = tmp_path / "clone"
    for name, path in code_files().items():
        if not name.startswith("runtime/_bundled/"):
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, clone / name)
    ActionCodec2.from_pretrained(saved / "arm.v1").save_pretrained(clone, code=False)
    body = """
    with pytest.warns(UserWarning, match="install pybind11"):
        codec = load("clone")
        assert (codec.backend, encode(codec)) == ("numpy", case["rows"])
    with pytest.raises(ValueError, match="no option 'bakend'"):
        load("arm.v1", bakend="numpy")

    folder = Path("arm.v1")
    manifest = json.loads((folder / "processor_config.json").read_text())
    staging = folder / f".actioncodec2-save-{manifest['save_id']}"
    for name in ("runtime/codec.py", "sparse_bpe.json"):
        os.renames(folder / name, staging / name)
        (folder / name).write_text("left by the previous save")
    assert encode(load("arm.v1", backend="numpy")) == case["rows"]

    shutil.rmtree(staging)
    (folder / "runtime/codec.py").unlink()
    with pytest.raises(ValueError, match="incomplete or damaged.*codec.py"):
        load("arm.v1")
    manifest["code"] = {"runtime/../../case.json": ""}
    (folder / "processor_config.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="outside the folder"):
        load("arm.v1")
    """
    run(body, hidden=["torch", "pybind11"])


@needs("torch")
def test_the_model_offers_the_codec_s_calls_in_tensors(run):
    body = """
    import torch, transformers
    model = load("arm.v1", AutoModel, device_map="auto", backend="numpy", torch_dtype="auto")
    assert isinstance(model, transformers.PreTrainedModel)
    assert model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert model.fingerprint == load("arm.v1", backend="numpy").fingerprint
    assert encode(model) == encode(pickle.loads(pickle.dumps(model))) == case["rows"]

    model.to(torch.bfloat16)
    actions, states = torch.tensor(case["actions"]), torch.tensor(case["states"])
    batch = model(actions.requires_grad_(), current_state=states)
    ids, mask = batch["input_ids"], batch["attention_mask"]
    assert [row[kept.bool()].tolist() for row, kept in zip(ids, mask)] == case["rows"]
    decoded = model.decode(ids, attention_mask=mask, horizon=10, current_state=states)
    assert (decoded.dtype, decoded.device) == (torch.float32, model.device)
    assert np.array_equal(decoded.cpu(), case["decoded"])
    wide = model.decode(case["rows"], horizon=10, current_state=states, dtype=torch.float64)
    assert wide.dtype == torch.float64
    assert model(actions, current_state=states, padding=False)["input_ids"] == case["rows"]

    assert model.fit([case["episode"]], fps=30, horizon=10, vocab_size=350) is model
    model.save_pretrained("refitted", state_dict=model.state_dict())
    again = load("refitted", AutoModel, device_map={"": "meta"}, backend="numpy")
    assert encode(again) == encode(model) != case["rows"]
    assert again(actions, current_state=states)["input_ids"].device.type == "meta"
    assert again.decode(encode(again), horizon=10, current_state=states).device.type == "meta"
    with pytest.raises(ValueError, match="device_map='everywhere'"):
        load("arm.v1", AutoModel, device_map="everywhere")
    """
    run(body, hidden=[])


def test_a_saved_folder_passes_its_own_self_check(saved, tmp_path):
    folder = shutil.copytree(saved / "arm.v1", tmp_path / "arm.v1")

    def self_check():
        environment = {**os.environ, "CXX": "false", "PYTEST_ADDOPTS": ""}
        command = [sys.executable, "-m", "pytest"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    result = self_check()
    assert result.returncode == 0, result.stdout
    vocabulary = json.loads((folder / "sparse_bpe.json").read_text())
    vocabulary["temporal_merges"].pop()
    (folder / "sparse_bpe.json").write_text(json.dumps(vocabulary))
    assert self_check().returncode == 1


@needs("torch")
def test_a_family_and_its_members_load_as_processors_and_models(run, tmp_path):
    family().save_pretrained(tmp_path / "family")
    run(
        f"""
        whole = load("family", backend="numpy", robot=None)
        assert isinstance(load("family", backend="numpy"), whole.library.CodecFamily)
        assert list(pickle.loads(pickle.dumps(whole))) == ["arm", "wide"]
        for auto in (AutoProcessor, AutoModel):
            member = load("family", auto, robot="wide", backend="numpy")
            assert member.fingerprint == {family()["wide"].fingerprint!r}
        ramps = member.for_action_space("pusht", primitives="ramp")
        assert type(ramps)("pusht", "numpy", primitives="ramp").vocab_size == 2047
        """,
        hidden=[],
    )
