"""The Auto classes and the `hf` command against a loopback Hub, with the library not installed."""

import importlib.util

import pytest

from actioncodec2.kernels.project_files import code_files
from tests.hub_clients import EPISODE, Client, files_in, small_codec
from tests.loopback_hub import LoopbackHub


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


pytestmark = needs("transformers")

HELPERS = """
import transformers
from transformers import AutoConfig, AutoModel, AutoProcessor
def load(source, auto=AutoProcessor, **options):
    return auto.from_pretrained(source, trust_remote_code=True, backend="numpy", **options)
def rows(codec):
    return codec.encode(episode[1:21], current_state=episode[0])
"""


@pytest.fixture(scope="module")
def codecs():
    return {"fine": small_codec(0.01), "coarse": small_codec(0.05)}


@pytest.fixture(scope="module")
def saved(codecs, tmp_path_factory):
    """`full` has a codec at the top, a variant and a subfolder; `variants` only a variant."""
    root = tmp_path_factory.mktemp("saved")
    codecs["fine"].save_pretrained(root / "full")
    codecs["coarse"].save_pretrained(root / "full", variant="coarse")
    codecs["coarse"].save_pretrained(root / "full", subfolder="old/codec")
    codecs["coarse"].save_pretrained(root / "variants", variant="coarse")
    codecs["coarse"].save_pretrained(root / "coarse")
    return root


@pytest.fixture
def hub():
    with LoopbackHub() as hub:
        yield hub


@pytest.fixture
def run(hub, codecs, tmp_path):
    rows = {name: c.encode(EPISODE[1:21], current_state=EPISODE[0]) for name, c in codecs.items()}
    assert rows["fine"] != rows["coarse"]

    def run_script(body, hidden=("torch",), **options):
        hidden = ["actioncodec2", *hidden]
        client = Client(hub, tmp_path)
        client.python(HELPERS, body, hidden=hidden, episode=EPISODE, **rows, **options)

    return run_script


def test_the_processor_loads_with_every_option_and_pushes_a_refit(hub, run, saved):
    repo = hub.add("lab/arm", saved / "full", private=True)
    repo.refs["v1"] = repo.resolve()
    repo.commit(files_in(saved / "coarse"))
    hub.add("lab/variants", saved / "variants")
    run("""
    options = {"token": TOKEN, "cache_dir": "elsewhere", "revision": "v1"}
    config = AutoConfig.from_pretrained("lab/arm", trust_remote_code=True, **options)
    assert config.model_type == "actioncodec2"
    if transformers.__version__.startswith("4."):  # Its AutoProcessor drops token= at first.
        os.environ["HF_TOKEN"] = TOKEN
    assert rows(load("lab/arm", **options)) == fine
    assert rows(load("lab/arm", **options, subfolder="old/codec")) == coarse
    assert rows(load("lab/arm", **options, variant="coarse")) == coarse
    assert rows(load("lab/arm", token=TOKEN, cache_dir="elsewhere")) == coarse
    assert not list(Path("hf").glob("hub/*/snapshots/*/runtime"))
    with pytest.raises(ValueError, match="no codec at variants/corase"):
        load("lab/arm", **options, variant="corase")

    codec = load("lab/variants", variant="coarse")
    assert rows(codec) == coarse
    codec.fit([episode], horizon=8, vocab_size=280).save_pretrained("refitted", variant="long")
    codec.push_to_hub("lab/variants", variant="long", token=TOKEN)
    for source in ("refitted", "lab/variants"):
        assert rows(load(source, variant="long")) == rows(codec) != coarse
    assert rows(load("lab/variants", variant="coarse")) == coarse
    assert rows(load("lab/arm", **options, local_files_only=True)) == fine
    """)
    hub.requests.clear()
    body = """
    assert rows(load("lab/arm", revision="v1", cache_dir="elsewhere")) == fine
    assert rows(load("lab/variants", variant="coarse")) == coarse
    """
    run(body, environment={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == []


def test_code_and_data_come_from_one_commit(hub, run, saved, codecs, tmp_path):
    repo = hub.add("lab/arm", saved / "full")
    first = repo.resolve()

    def push_meanwhile(method, path):
        if "/runtime/" in path and repo.resolve() == first:
            repo.commit({**files_in(saved / "coarse"), "runtime/codec.py": b"raise SystemExit(1)"})

    hub.before_request = push_meanwhile
    # The project's own repository, whose manifest lists no code.
    codecs["coarse"].save_pretrained(tmp_path / "clone", code=False)
    code = {
        name: path.read_bytes() for name, path in code_files().items() if "_bundled" not in name
    }
    hub.add("lab/project", {**code, **files_in(tmp_path / "clone")})
    run("assert [rows(load('lab/arm')), rows(load('lab/project'))] == [fine, coarse]")
    assert repo.resolve() != first
    fetched = [(commit, name) for owner, commit, name in hub.downloads if owner == "lab/arm"]
    assert {commit for commit, _ in fetched} == {first}
    assert not [name for _, name in fetched if name.startswith(("variants/", "old/"))]


def test_what_the_hf_command_uploads_and_downloads_loads(hub, run, saved, tmp_path):
    client = Client(hub, tmp_path)
    client.hf("upload", "lab/arm", saved / "coarse", ".")
    client.hf("download", "lab/arm", "--local-dir", "copy")
    client.hf("download", "lab/arm")
    (snapshot,) = tmp_path.glob("hf/hub/models--lab--arm/snapshots/*")
    assert (snapshot / "sparse_bpe.json").is_symlink()
    body = """
    for source in ("copy", snapshot, "lab/arm"):
        codec = load(source)
        assert rows(codec) == coarse
        assert rows(type(codec).from_pretrained(source, backend="numpy")) == coarse
    """
    run(body, snapshot=str(snapshot))


@needs("torch")
def test_the_model_loads_with_every_option_and_pushes_a_refit(hub, run, saved):
    repo = hub.add("lab/arm", saved / "full", private=True)
    repo.refs["v1"] = repo.resolve()
    body = """
    options = {"token": TOKEN, "cache_dir": "elsewhere"}
    model = load("lab/arm", AutoModel, **options)
    assert isinstance(model, transformers.PreTrainedModel) and rows(model) == fine
    assert rows(load("lab/arm", AutoModel, **options, variant="coarse")) == coarse
    assert rows(load("lab/arm", AutoModel, **options, subfolder="old/codec")) == coarse

    model.fit([episode], horizon=8, vocab_size=280)
    model.push_to_hub("lab/arm", token=TOKEN, commit_message="Refit", safe_serialization=True)
    assert rows(load("lab/arm", AutoModel, **options)) == rows(model) != fine
    assert rows(load("lab/arm", AutoModel, **options, revision="v1")) == fine
    assert rows(load("lab/arm", AutoModel, **options, local_files_only=True)) == rows(model)
    """
    run(body, hidden=[])
    assert repo.messages[-1] == "Refit"
