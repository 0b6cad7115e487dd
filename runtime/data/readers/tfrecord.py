"""TFRecord files of `tf.train.Example` messages, checked and parsed without TensorFlow."""

from __future__ import annotations

import gzip
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")


def examples(path: Path) -> Iterator[dict[str, Any]]:
    """Each record's features by name. A feature has `bytes_list`, `float_list` or `int64_list`."""
    for record in _records(path):
        example = _example_class().FromString(record)
        yield {entry.key: entry.value for entry in example.features.feature}


def _records(path: Path) -> Iterator[bytes]:
    index = 0
    with path.open("rb") as start:
        header = start.read(_HEADER.size)
    # A plain record's length may begin as gzip does, but then its checksum follows.
    is_plain = header[:2] != b"\x1f\x8b" or header[8:] == _CHECKSUM.pack(_masked_crc(header[:8]))

    def fault(what: str) -> ActionCodec2Error:
        return ActionCodec2Error(
            f"Record {index} of {path} {what}. Copy the file again, or move it away to go on "
            "without its episodes."
        )

    with path.open("rb") if is_plain else gzip.open(path) as file:
        while header := file.read(_HEADER.size):
            if len(header) < _HEADER.size:
                raise fault("is cut short")
            length, checksum = _HEADER.unpack(header)
            if checksum != _masked_crc(header[:8]):
                raise fault("fails its checksum (or the file is compressed, and not by gzip)")
            record, end = file.read(length), file.read(_CHECKSUM.size)
            if len(end) < _CHECKSUM.size:
                raise fault("is cut short")
            if _CHECKSUM.unpack(end)[0] != _masked_crc(record):
                raise fault("fails its checksum")
            yield record
            index += 1


def _masked_crc(data: bytes) -> int:
    crc: int = optional("google_crc32c", package="google-crc32c").value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _example_class() -> Any:
    """Built at run time, since generated code ties itself to some releases of protobuf."""
    descriptors, pools, factory = (
        optional(f"google.protobuf.{name}", package="protobuf")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    kinds = descriptors.FieldDescriptorProto
    one, many = kinds.LABEL_OPTIONAL, kinds.LABEL_REPEATED
    messages = {
        "Bytes": [("value", many, kinds.TYPE_BYTES)],
        "Floats": [("value", many, kinds.TYPE_FLOAT)],
        "Integers": [("value", many, kinds.TYPE_INT64)],
        "Feature": [
            ("bytes_list", one, "Bytes"),
            ("float_list", one, "Floats"),
            ("int64_list", one, "Integers"),
        ],
        "Entry": [("key", one, kinds.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for number, (member, label, kind) in enumerate(members, 1):
            field = message.field.add(name=member, number=number, label=label)
            if isinstance(kind, str):
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
