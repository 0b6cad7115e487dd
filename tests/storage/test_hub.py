"""`push_to_hub` and `ActionCodec2.from_pretrained`, with the real client and a loopback Hub."""

import json

import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.jsonio import MAX_JSON_BYTES
from actioncodec2.storage.manifest import digest
from tests.hub_clients import Client, files_in, small_codec
from tests.loopback_hub import LoopbackHub, Refusal
from tests.test_family import family

HELPERS = """
from actioncodec2 import ActionCodec2, ActionCodec2Error
def load(source, **options):
    return ActionCodec2.from_pretrained(source, backend="numpy", **options).fingerprint
def refused(message):
    return pytest.raises(ActionCodec2Error, match=message)
"""


@pytest.fixture(scope="module")
def codecs():
    return {"fine": small_codec(0.01), "coarse": small_codec(0.05)}


@pytest.fixture(scope="module")
def saved(codecs, tmp_path_factory):
    """Each codec's files."""
    root = tmp_path_factory.mktemp("saved")
    for name, codec in codecs.items():
        codec.save_pretrained(root / name)
    return {name: files_in(root / name) for name in codecs}


@pytest.fixture
def hub():
    with LoopbackHub() as hub:
        yield hub


@pytest.fixture
def run(hub, codecs, tmp_path):
    client = Client(hub, tmp_path)
    return lambda body, **options: client.python(HELPERS, body, **codecs, **options)


def test_a_pushed_codec_loads_with_every_option(hub, run):
    run("""
    first = fine.push_to_hub("arm", private=True, token=TOKEN, commit_message="First fit")
    coarse.push_to_hub("tester/arm", token=TOKEN, revision="try/coarse")
    coarse.push_to_hub("tester/arm", token=TOKEN, variant="coarse")
    coarse.push_to_hub("tester/arm", token=TOKEN, subfolder="old/codec")
    request = coarse.push_to_hub("tester/arm", token=TOKEN, create_pr=True)

    with refused("private repository, pass token="):
        load("tester/arm")
    assert load("tester/arm", token=TOKEN, cache_dir="elsewhere") == fine.fingerprint
    assert load("tester/arm", local_files_only=True, cache_dir="elsewhere") == fine.fingerprint
    with refused("the cache lacks this codec"):
        load("tester/arm", local_files_only=True)

    os.environ["HF_TOKEN"] = TOKEN
    assert load("tester/arm", revision=first.oid, force_download=True) == fine.fingerprint
    assert load("tester/arm", revision="try/coarse") == coarse.fingerprint
    assert load("tester/arm", revision=request.pr_revision) == coarse.fingerprint
    assert load("tester/arm", variant="coarse") == coarse.fingerprint
    assert load("tester/arm", subfolder="old/codec") == coarse.fingerprint
    with refused("no codec at variants/corase.*subfolder='old/codec' or .*variant='coarse'"):
        load("tester/arm", variant="corase")
    with refused("no revision 'v9'"):
        load("tester/arm", revision="v9")
    """)
    repo = hub.repo("tester/arm")
    assert repo.private
    assert (repo.messages[1], len(repo.messages)) == ("First fit", 6)
    assert b"'tester/arm'" in repo.files()["README.md"]
    assert b"variant='coarse'" in repo.files()["variants/coarse/README.md"]

    hub.requests.clear()
    body = """
    assert load("tester/arm", variant="coarse") == coarse.fingerprint
    with refused("HF_HUB_OFFLINE"):
        load("tester/other")
    with refused("offline mode"):
        fine.push_to_hub("tester/arm", token=TOKEN)
    """
    run(body, environment={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == []


def test_a_load_takes_only_data_and_all_from_one_commit(hub, run, saved):
    repo = hub.add("lab/arm", saved["fine"])
    first = repo.resolve()

    def push_meanwhile(method, path):
        if path.endswith("sparse_bpe.json") and repo.resolve() == first:
            repo.commit(saved["coarse"])

    hub.before_request = push_meanwhile
    run("assert [load('lab/arm'), load('lab/arm')] == [fine.fingerprint, coarse.fingerprint]")
    names = ["processor_config.json", "sparse_bpe.json", "primitives.safetensors"]
    assert hub.downloads[:3] == [("lab/arm", first, name) for name in names]
    assert {name for _, _, name in hub.downloads} == set(names)


def test_a_push_removes_stale_files_and_leaves_other_people_s(hub, run, saved):
    theirs = {
        "README.md": b"# My policy\n",
        "LICENSE": b"Mine",
        "config.json": b'{"model_type": "llama"}',
        "model.safetensors": b"weights",
        "runtime/notes.txt": b"Mine too",
    }
    stale = {"runtime/gone.py": b"pass\n", "sparse_bpe.1.json": b"{}"}
    manifest = json.loads(saved["coarse"]["processor_config.json"])
    manifest["vocabulary_count"] = 2
    manifest["code"]["runtime/gone.py"] = digest(stale["runtime/gone.py"])
    earlier = {**saved["coarse"], **stale, "processor_config.json": json.dumps(manifest).encode()}
    policy = hub.add("lab/policy", {**earlier, **theirs})
    vision = hub.add("lab/vision", {"processor_config.json": b"{}", **theirs})
    before = vision.files()
    run("""
    os.environ["HF_TOKEN"] = TOKEN
    assert fine.push_to_hub("lab/policy").oid == fine.push_to_hub("lab/policy").oid
    assert load("lab/policy") == fine.fingerprint
    with refused("Nothing was pushed. lab/vision/processor_config.json is taken.*subfolder="):
        fine.push_to_hub("lab/vision")
    fine.push_to_hub("lab/vision", subfolder="action_codec")
    assert load("lab/vision", subfolder="action_codec") == fine.fingerprint
    """)
    assert theirs.items() <= policy.files().items()
    assert not stale.keys() & policy.files().keys()
    assert before.items() <= vision.files().items()
    assert "model.safetensors" not in {name for _, _, name in hub.downloads}


def test_a_card_written_during_a_push_is_kept(hub, run, saved):
    repo = hub.add("lab/arm", saved["coarse"])

    def edit_meanwhile(method, path):
        if "/commit/" in path and len(repo.commits) == 1:
            repo.commit({"README.md": b"Written just now"})

    hub.before_request = edit_meanwhile
    run("fine.push_to_hub('lab/arm', token=TOKEN); assert load('lab/arm') == fine.fingerprint")
    assert repo.files()["README.md"] == b"Written just now"


def test_the_hub_s_refusals_name_their_cause(hub, run, saved):
    files = saved["fine"]
    hub.add("lab/gated", files, gated=True)
    hub.add("lab/partial", {**files, "primitives.safetensors": None})
    huge = hub.add("lab/huge", {**files, "sparse_bpe.json": b" " * (MAX_JSON_BYTES + 1)})
    hub.add("lab/mixed", {**files, "sparse_bpe.json": saved["coarse"]["sparse_bpe.json"]})
    untouched = [hub.add("lab/public"), hub.add("lab/ignoring", {".gitignore": b"*.safetensors"})]

    def refuse_some(method, path):
        if "lab/busy" in path:
            raise Refusal(400, "Busy")

    hub.before_request = refuse_some
    run("""
    for name, message in {
        "gated": "is gated",
        "partial": "incomplete.*primitives.safetensors",
        "huge": "too large",
        "mixed": None,
        "public": "holds no codec",
        "absent": "not a folder, nor a Hub repository",
    }.items():
        with refused(message):
            load(f"lab/{name}")
    with refused("refused access.*huggingface_hub.login"):
        fine.push_to_hub("lab/new")
    os.environ["HF_TOKEN"] = TOKEN
    with refused("is public"):
        fine.push_to_hub("lab/public", private=True)
    with refused("excludes .*primitives.safetensors"):
        fine.push_to_hub("lab/ignoring")
    with refused("transfer for lab/busy failed"):
        fine.push_to_hub("lab/busy")
    with refused("not a repository's name"):
        fine.push_to_hub("lab/a/b")
    with refused("variant='a/b'"):
        fine.push_to_hub("lab/new", variant="a/b")
    """)
    assert ("model", "lab/new") not in hub.repos
    assert [len(repo.commits) for repo in untouched] == [1, 1]
    assert ("GET", f"/lab/huge/resolve/{huge.resolve()}/sparse_bpe.json") not in hub.requests


def test_the_loopback_hub_serves_datasets(hub, run):
    hub.add("lab/demos", {"meta/info.json": b"{}", "data/0/a.parquet": b"a"}, kind="dataset")
    run("""
    from huggingface_hub import list_repo_tree, snapshot_download
    entries = list_repo_tree("lab/demos", "data", repo_type="dataset")
    assert [entry.path for entry in entries] == ["data/0"]
    folder = snapshot_download("lab/demos", repo_type="dataset", allow_patterns="data/*")
    assert Path(folder, "data/0/a.parquet").read_bytes() == b"a"
    """)
    assert [name for _, _, name in hub.downloads] == ["data/0/a.parquet"]


def test_variants_share_a_folder(codecs, tmp_path):
    fine, coarse = codecs.values()

    def load(**options):
        return ActionCodec2.from_pretrained(tmp_path, backend="numpy", **options).fingerprint

    fine.save_pretrained(tmp_path, variant="fine")
    with pytest.raises(ActionCodec2Error, match="Load it with variant='fine'"):
        load()
    with open(tmp_path / "processing_actioncodec2.py", "a") as file:
        file.write("# As another release wrote it.\n")
    coarse.save_pretrained(tmp_path)
    before = files_in(tmp_path)
    coarse.save_pretrained(tmp_path, variant="v1.coarse")
    assert before.items() <= files_in(tmp_path).items()
    assert load(variant="fine") == fine.fingerprint
    assert load() == load(variant="v1.coarse") == coarse.fingerprint


def test_a_variant_leaves_config_json_to_a_policy(codecs, tmp_path):
    (tmp_path / "model.safetensors").touch()
    codecs["fine"].save_pretrained(tmp_path, variant="fine")
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("variant", value) for value in ("", "..", "a/b", "a" * 65, 3)),
        *(("subfolder", value) for value in ("../up", "a/../../up", 3)),
    ],
)
def test_places_outside_the_folder_are_refused(codecs, tmp_path, option, value):
    with pytest.raises(ActionCodec2Error, match=f"{option}="):
        codecs["fine"].save_pretrained(tmp_path / "codec", **{option: value})
    with pytest.raises(ActionCodec2Error, match=f"{option}="):
        ActionCodec2.from_pretrained(tmp_path, **{option: value})
    assert not any(tmp_path.iterdir())


def test_a_family_is_one_repository(hub, tmp_path):
    Client(hub, tmp_path).python(
        HELPERS,
        """
        from actioncodec2 import CodecFamily
        family.push_to_hub("robots", token=TOKEN, evaluations={})
        name = family.push_to_hub("robots", token=TOKEN).repo_url.repo_id
        assert load(name, robot="wide") == family["wide"].fingerprint
        assert list(CodecFamily.from_pretrained(name, backend="numpy")) == ["arm", "wide"]
        """,
        family=family("numpy"),
    )
