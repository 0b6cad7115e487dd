"""Fetches a dataset's tables, and none of its video, from one commit of a Hub repository."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import ActionCodec2Error, warn
from ..storage.hub import hub_errors
from .opening import read_json

TABULAR_FORMATS = ("lerobot", "parquet", "csv")
_TABLES = ["*.parquet", "*.csv", "*.tsv"]
_INFO = "meta/info.json"
_METADATA = [f"*{_INFO}", "*meta/episodes.jsonl"]


def download_tables(repo_id: str, revision: str | None, token: str | bool | None) -> Path:
    """The snapshot's folder in the Hub's cache. Its name is the commit."""
    from huggingface_hub import errors, snapshot_download

    def fetch(at: str | None, patterns: list[str]) -> Path:
        options: dict[str, Any] = {"revision": at, "token": token, "allow_patterns": patterns}
        return Path(snapshot_download(repo_id, repo_type="dataset", **options))

    with hub_errors(repo_id, revision):
        try:
            if revision is None:
                main = tagged = fetch(None, [_INFO])
                if tag := _version_of(main):
                    with suppress(errors.RevisionNotFoundError, errors.LocalEntryNotFoundError):
                        tagged = fetch(tag, [_INFO])
                if tagged != main:
                    warn(
                        f"Reading {repo_id} at its tag {tag}, as LeRobot does, which is not the "
                        "commit on main. For that one, pass revision='main' or --revision main."
                    )
                revision = tagged.name
            folder = fetch(revision, _TABLES + _METADATA)
        except errors.EntryNotFoundError as error:
            raise ActionCodec2Error(
                f"{repo_id} is not a folder, the cache lacks all or part of that dataset, and the "
                "Hub did not supply it. Check the name, the connection and HF_HUB_OFFLINE."
            ) from error
    if not any(any(folder.rglob(pattern)) for pattern in _TABLES):
        raise ActionCodec2Error(
            f"{repo_id} has no parquet or CSV file, and only those are fetched. Download it with "
            f"huggingface_hub.snapshot_download({repo_id!r}, repo_type='dataset'), and give the "
            "folder that this returns."
        )
    return folder


def _version_of(folder: Path) -> str | None:
    """The tag at which LeRobot reads this dataset, if it is one of LeRobot's."""
    info = read_json(folder / _INFO) if (folder / _INFO).is_file() else {}
    version = str(info.get("codebase_version")) if isinstance(info, dict) else ""
    return version if re.fullmatch(r"v\d+\.\d+", version) else None
