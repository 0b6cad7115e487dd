"""The files of a codec, whatever they describe."""

import errno
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from actioncodec2.errors import ActionCodec2Error
from actioncodec2.storage import Artifact, load_artifact, save_artifact, saving


def artifact(number, vocabularies=2):
    """Every part carries `number`, so that a mixture of two saves shows."""
    payloads = [{"number": number, "index": index} for index in range(vocabularies)]
    return Artifact({"number": number}, payloads, {"table": np.arange(6.0)[::-2] * number / 3})


def plain(loaded):
    return (
        loaded.description,
        loaded.vocabularies,
        {k: v.tolist() for k, v in loaded.tables.items()},
    )


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def edit_manifest(folder, **changes):
    path = folder / "processor_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.fixture
def use_library(tmp_path_factory, monkeypatch):
    """Makes saves copy the given files in place of the real library."""

    def use(files):
        root = tmp_path_factory.mktemp("library")
        write(root, files)
        monkeypatch.setattr(saving, "code_files", lambda: {name: root / name for name in files})

    return use


def test_a_saved_folder_has_the_repository_s_top_level(tmp_path):
    written = save_artifact(artifact(1), tmp_path)
    assert plain(load_artifact(tmp_path)) == plain(artifact(1))
    assert {Path(path).relative_to(tmp_path).as_posix() for path in written} == {
        *contents(tmp_path)
    }
    assert {path.name for path in tmp_path.iterdir()} == {
        *("config.json", "processor_config.json", "primitives.safetensors"),
        *("sparse_bpe.json", "sparse_bpe.1.json"),
        *("configuration_actioncodec2.py", "processing_actioncodec2.py"),
        *("runtime", "actioncodec2_kernels", "tests"),
        *("setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE"),
    }
    assert os.listdir(tmp_path / "tests") == ["test_self_check.py"]
    assert not [name for name in contents(tmp_path) if name.endswith((".so", ".pyc"))]


def test_data_alone_does_not_depend_on_the_code(tmp_path, use_library):
    save_artifact(artifact(1, 1), tmp_path / "a", code=False)
    use_library({"runtime/new.py": b""})
    save_artifact(artifact(1, 1), tmp_path / "b", code=False)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert len(contents(tmp_path / "a")) == 4
    assert plain(load_artifact(tmp_path, subfolder="a", revision="main")) == plain(artifact(1, 1))


def test_saving_again_equals_saving_afresh(tmp_path, use_library):
    use_library({"runtime/a.py": b"1", "runtime/gone.py": b"1", "LICENSE": b"1"})
    save_artifact(artifact(1, 3), tmp_path / "again")
    use_library({"runtime/a.py": b"2", "LICENSE": b"2"})
    for name in ("again", "afresh"):
        save_artifact(artifact(2, 1), tmp_path / name)
    assert contents(tmp_path / "again") == contents(tmp_path / "afresh")


@pytest.mark.parametrize("name", ["processor_config.json", "sparse_bpe.json", "runtime/errors.py"])
def test_saving_again_mends_a_truncated_file(tmp_path, name):
    save_artifact(artifact(1), tmp_path)
    intact = contents(tmp_path)
    write(tmp_path, {name: intact[name][: len(intact[name]) // 2]})
    save_artifact(artifact(1), tmp_path)
    assert contents(tmp_path) == intact


@pytest.mark.parametrize("codec_first", [False, True])
def test_a_policy_s_files_are_left_alone(tmp_path, codec_first):
    names = ("README.md", "model.safetensors", "LICENSE", "pyproject.toml")
    theirs = {"config.json": b'{"model_type": "llama"}', **dict.fromkeys(names, b"theirs")}
    if codec_first:
        save_artifact(artifact(1), tmp_path)
    write(tmp_path, theirs)
    for number in (2, 3):
        save_artifact(artifact(number), tmp_path)
    assert theirs.items() <= contents(tmp_path).items()
    assert (tmp_path / "setup.py").exists() == codec_first
    assert plain(load_artifact(tmp_path)) == plain(artifact(3))


@pytest.mark.parametrize(
    "name", ["processor_config.json", "sparse_bpe.json", "runtime/__init__.py", "runtime"]
)
def test_a_needed_name_that_is_taken_stops_the_save(tmp_path, name):
    theirs = {name: b'{"processor_class": "PaliGemmaProcessor"}'}
    write(tmp_path, theirs)
    with pytest.raises(ActionCodec2Error, match="nothing was saved. Save into another folder"):
        save_artifact(artifact(1), tmp_path)
    assert contents(tmp_path) == theirs


@pytest.mark.parametrize("new", [1, 2], ids=["same codec", "another codec"])
@pytest.mark.parametrize("fault", ["killed", "full disk"])
def test_a_save_that_stops_anywhere_leaves_one_whole_codec(
    tmp_path, monkeypatch, use_library, fault, new
):
    use_library({"runtime/a.py": b"1"})
    save_artifact(artifact(3), tmp_path / "clean")
    outcomes = []
    for stop_at in itertools.count():
        folder, at_the_stop = tmp_path / f"live{stop_at}", tmp_path / f"killed{stop_at}"
        save_artifact(artifact(1), folder)
        steps = itertools.count()

        def stopping(call, steps=steps, stop_at=stop_at, folder=folder, at_the_stop=at_the_stop):
            def step(*arguments):
                if next(steps) == stop_at:
                    shutil.copytree(folder, at_the_stop)  # All that a kill here would leave.
                    raise OSError(errno.ENOSPC, "No space left on device")
                return call(*arguments)

            return step

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", stopping(os.replace))
            patch.setattr(os, "fsync", stopping(lambda descriptor: None))
            try:
                save_artifact(artifact(new), folder)
            except ActionCodec2Error as error:
                assert "No space left" in str(error)
        if not at_the_stop.exists():
            break
        left = at_the_stop if fault == "killed" else folder
        outcomes.append(load_artifact(left).description["number"])
        assert plain(load_artifact(left)) == plain(artifact(outcomes[-1]))
        save_artifact(artifact(3), left)
        assert contents(left) == contents(tmp_path / "clean")
    assert (outcomes[0], outcomes[-1]) == (1, new)


def test_saves_and_loads_at_once_never_mix(tmp_path):
    def save_then_load(number):
        save_artifact(artifact(number), tmp_path, code=False)
        return load_artifact(tmp_path)

    with ThreadPoolExecutor(3) as pool:
        for loaded in pool.map(save_then_load, range(1, 40)):
            assert plain(loaded) == plain(artifact(loaded.description["number"]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "not an ActionCodec2 file"),
        ({"format_version": 2}, "newer than the 1 .* Upgrade"),
        ({"format_version": True}, "format_version=True"),
        ({"codec": []}, r"codec=\[\]"),
        ({"vocabulary_count": 10**10}, "from 0 to 1024"),
        ({"vocabulary_count": 3}, r"sparse_bpe\.2\.json is missing"),
        ({"save_id": "/../other"}, "save_id="),
        ({"code": {"runtime/../../outside.py": ""}}, "paths inside the folder"),
        ({"code": {"/outside.py": ""}}, "paths inside the folder"),
    ],
)
def test_a_bad_manifest_is_refused_by_name(tmp_path, changes, message):
    save_artifact(artifact(1), tmp_path, code=False)
    edit_manifest(tmp_path, **changes)
    with pytest.raises(ActionCodec2Error, match=message):
        load_artifact(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: b"", "truncated or damaged"),
        (lambda data: b"\xff" * 8 + data[8:], "header claims"),
        (lambda data: safetensors.numpy.save({"table": np.zeros(3, np.float16)}), "must be F64"),
    ],
)
def test_bad_tables_are_refused(tmp_path, damage, message):
    save_artifact(artifact(1), tmp_path, code=False)
    path = tmp_path / "primitives.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ActionCodec2Error, match=message):
        load_artifact(tmp_path)


def test_what_would_not_load_is_not_saved(tmp_path):
    large = {"text": "x" * 3 * 2**20}
    with pytest.raises(ActionCodec2Error, match="bytes of vocabularies"):
        save_artifact(Artifact({}, [large, large], {}), tmp_path)
    assert contents(tmp_path) == {}

    save_artifact(artifact(1), tmp_path, code=False)
    write(
        tmp_path,
        dict.fromkeys(("sparse_bpe.json", "sparse_bpe.1.json"), json.dumps(large).encode()),
    )
    with pytest.raises(ActionCodec2Error, match=r"sparse_bpe\.1\.json is too large"):
        load_artifact(tmp_path)


def test_a_wrong_place_or_option_is_named(tmp_path):
    (tmp_path / "file").touch()
    for call, message in [
        (lambda: load_artifact(tmp_path), "holds no codec"),
        (lambda: load_artifact(tmp_path / "file"), "is not a folder"),
        (lambda: load_artifact(None), "None does not name a folder"),
        (lambda: load_artifact(tmp_path, revison="v1"), "no option 'revison'"),
        (lambda: save_artifact(artifact(1), tmp_path / "file"), "Cannot save into"),
        (lambda: save_artifact(artifact(1), ""), "does not name a folder"),
    ]:
        with pytest.raises(ActionCodec2Error, match=message):
            call()


def test_files_that_only_look_like_ours_survive_saves(tmp_path):
    from tests.motion import joint_codec

    codec, script = joint_codec(), "import x\nclass ActionCodec2Mine: pass\n"
    (tmp_path / "processing_actioncodec2.py").write_text(script)
    codec.save_pretrained(tmp_path, subfolder="codec")
    (tmp_path / "codec" / "sparse_bpe.1.json").write_text("mine")
    codec.save_pretrained(tmp_path, subfolder="codec")
    assert (tmp_path / "processing_actioncodec2.py").read_text() == script
    assert (tmp_path / "codec" / "sparse_bpe.1.json").read_text() == "mine"
