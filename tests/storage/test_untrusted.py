"""Saved codecs as untrusted data: limits, messages, and what must still load."""

import json
import os
import re
import shutil

import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.jsonio import JsonReader
from actioncodec2.storage.sealing import checksum_of
from fuzz.damage import MANIFEST, TABLES, VOCABULARY
from fuzz.hostile import CASES, FIXTURE, put, write_case, write_edited

FINGERPRINT = json.loads((FIXTURE / "expected.json").read_text())["fingerprint"]
CODEC = (MANIFEST, "codec")
PARTS = (*CODEC, "action_space", "components")


def load(folder):
    return ActionCodec2.from_pretrained(folder, backend="numpy")


@pytest.mark.parametrize("name", CASES)
def test_each_bad_codec_gets_its_own_message(tmp_path, name):
    write_case(name, tmp_path)
    with pytest.raises(ActionCodec2Error, match=re.escape(CASES[name][1])) as caught:
        load(tmp_path)
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    "path",
    [
        (*CODEC, "later"),
        (*CODEC, "action_space", "later"),
        (*CODEC, "parser", "later"),
        (*CODEC, "fit", "later"),
        (*CODEC, "vocabularies", 0, "later"),
        (*CODEC, "tracks", 0, "later"),
        (*CODEC, "samples", 0, "later"),
        (*CODEC, "dtype"),
        *((*PARTS, 0, key) for key in ("later", "type", "mode", "primitives", "selection")),
        (*PARTS, 6, "representation"),
        (VOCABULARY, "later"),
        (VOCABULARY, "layout", "later"),
    ],
    ids=lambda path: ".".join(map(str, path[1:])),
)
def test_an_unknown_field_or_kind_asks_for_an_upgrade(tmp_path, path):
    write_edited(put(*path, value="later"), tmp_path)
    with pytest.raises(ActionCodec2Error, match="'later'.* upgrade actioncodec2"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("actions", 5, 0), lambda old: old + 0.001, "does not reproduce the samples"),
        (("parses",), [[0], [0]], "does not reproduce the samples"),
        (("row", 0), 60_000, "sample saved with this codec does not decode"),
    ],
)
def test_samples_are_replayed(tmp_path, backend, path, value, message):
    def edit(files):
        put(*CODEC, "samples", 0, *path, value=value)(files)
        files[MANIFEST]["codec"]["checksum"] = checksum_of(files[MANIFEST]["codec"])

    write_edited(edit, tmp_path)
    with pytest.raises(ActionCodec2Error, match=message):
        ActionCodec2.from_pretrained(tmp_path, backend=backend)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark_and_crlf_loads(tmp_path, encoding):
    shutil.copy(FIXTURE / TABLES, tmp_path)
    for name in (MANIFEST, VOCABULARY):
        text = json.dumps(json.loads((FIXTURE / name).read_text()), indent=1, sort_keys=True)
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load(tmp_path).fingerprint == FINGERPRINT


def test_code_beside_the_data_is_not_run(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    for name in ("processing_actioncodec2.py", "configuration_actioncodec2.py"):
        (tmp_path / name).write_text("raise SystemExit('the code ran')")
    assert load(tmp_path).fingerprint == FINGERPRINT


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_link_to_a_pipe_is_refused_without_waiting(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "codec")
    os.mkfifo(tmp_path / "pipe")
    (folder / TABLES).unlink()
    (folder / TABLES).symlink_to(tmp_path / "pipe")
    with pytest.raises(ActionCodec2Error, match="not a regular file"):
        load(folder)


def test_files_of_one_reader_share_its_limits(tmp_path):
    (path := tmp_path / "lists.json").write_text(json.dumps([[]] * 70_000))
    reader = JsonReader()
    assert len(reader.read(path)) == len(reader.read(path)) == 70_000
    with pytest.raises(ActionCodec2Error, match="too many lists and objects: 210,003"):
        reader.read(path)
