"""A program written against a release finds its names, and its calls mean the same."""

import pkgutil
from importlib.metadata import entry_points

import pytest

import actioncodec2
from actioncodec2 import ActionCodec2, FastAdapter
from actioncodec2.cli import main
from scripts.pin_release.inputs import waves
from scripts.pin_release.lerobot import describe_source
from scripts.pin_release.members import describe_kind, describe_member
from scripts.pin_release.names import describe_name
from scripts.pin_release.objects import plain_objects, torch_objects
from tests.release.breaks import interface_breaks
from tests.release.pins import RELEASES, cases, pins


def need_torch():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return plain_objects(tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="module")
def objects_for_torch():
    need_torch()
    return torch_objects()


def object_breaks(pinned, instance):
    names = [name for name in pinned if hasattr(instance, name)]
    present = {name: describe_member(instance, name) for name in names}
    return interface_breaks(pinned, present | {"class": describe_kind(type(instance))})


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_star_import_gives_every_name(release):
    paths = [path.split(":") for path in pins(release, "names")]
    assert {name for module, name in paths if module == "actioncodec2"} <= {*actioncodec2.__all__}


@pytest.mark.parametrize(("release", "path", "pinned"), cases("names"))
def test_a_name_imports_and_takes_the_same_calls(release, path, pinned):
    if path.startswith("actioncodec2.integrations.model:"):
        need_torch()
    assert interface_breaks(pinned, describe_name(pkgutil.resolve_name(path))) == []


@pytest.mark.parametrize(("release", "call", "pinned"), cases("objects"))
def test_an_object_keeps_its_members(objects, release, call, pinned):
    assert object_breaks(pinned, objects[call]) == []


@pytest.mark.parametrize(("release", "call", "pinned"), cases("torch_objects"))
def test_an_object_for_torch_keeps_its_members(objects_for_torch, release, call, pinned):
    assert object_breaks(pinned, objects_for_torch[call]) == []


@pytest.mark.parametrize(("release", "path", "pinned"), cases("lerobot"))
def test_lerobot_finds_the_same_definitions(release, path, pinned):
    assert interface_breaks(pinned, describe_source(path)) == []


def test_the_installed_command_is_main():
    scripts = entry_points(group="console_scripts", name="actioncodec2")
    if not scripts:
        pytest.skip("the package has no installed metadata")
    assert {script.load() for script in scripts} == {main}


@pytest.mark.parametrize("kind", [ActionCodec2, FastAdapter])
def test_loading_takes_the_options_that_its_signature_does_not_name(kind, tmp_path):
    saved = kind("pusht") if kind is ActionCodec2 else kind()
    saved.save_pretrained(tmp_path, variant="small", subfolder="inner")
    loaded = kind.from_pretrained(
        tmp_path,
        variant="small",
        subfolder="inner",
        revision=None,
        token=False,
        cache_dir=tmp_path / "cache",
        local_files_only=True,
        force_download=False,
        proxies=None,
    )
    assert loaded.fingerprint == saved.fingerprint


def test_fitting_an_adapter_takes_the_options_that_its_signature_does_not_name():
    chunks = [waves(8, 3, seed) for seed in range(5)]
    adapter = FastAdapter.fit(chunks, max_memory=2**24, seed=1, threads=1, progress=False)
    assert (adapter.time_horizon, adapter.action_dim) == (8, 3)
