import json
import os

import pytest

from actioncodec2.errors import ActionCodec2Error
from actioncodec2.files import write_atomically
from actioncodec2.jsonio import MAX_JSON_BYTES, MAX_JSON_DEPTH, read_json

PAYLOAD = {"name": 'é \\" ' + "[" * 100 + "\\", "values": [1, 0.1, None, {"a": []}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_editor_s_json_reads_the_same(tmp_path, encoding):
    text = json.dumps(PAYLOAD, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert read_json(tmp_path / "a.json") == PAYLOAD


REFUSALS = [
    (b" " * (MAX_JSON_BYTES + 1), "too large"),
    (b"[" * 1_000_000, "nested too deeply: 1,000,000 levels"),
    (b'["\\\\",' + b'{"a":' * MAX_JSON_DEPTH, "nested too deeply: 33 levels"),
    (b'{"a": [1, 2', "truncated or not valid JSON"),
    (b"", "not valid JSON"),
    (b'{"a": {"b": 1, "b": 2}}', "duplicate key 'b'"),
    (b"[NaN]", "holds NaN"),
    (b"[-Infinity]", "holds -Infinity"),
    (b"[1e999]", "holds 1e999"),
    (b"[" + b"9" * 100_000 + b"]", "digits"),
    (b'["caf\xe9"]', "not Unicode text"),
    (b'["\xed\xa0\x80"]', "save it as UTF-8"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
]


@pytest.mark.parametrize(("data", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_each_fault_has_its_own_message(tmp_path, data, message):
    (tmp_path / "a.json").write_bytes(data)
    with pytest.raises(ActionCodec2Error, match=rf"a\.json .*{message}"):
        read_json(tmp_path / "a.json")


def test_only_regular_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("pipe", "not a regular"), (".", "not a regular"), ("no", "missing")]:
        with pytest.raises(ActionCodec2Error, match=message):
            read_json(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    write_atomically(tmp_path / "a", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "a", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}
