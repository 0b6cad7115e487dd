"""Fetches a dataset's tables, and none of its video, from one commit of a Hub repository."""

from __future__ import annotations

from pathlib import Path

from ..errors import ActionCodec2Error
from ..storage.hub import hub_errors

TABULAR_FORMATS = ("lerobot", "parquet", "csv")
_TABLES = ["*.parquet", "*.csv", "*.tsv"]
_METADATA = ["*meta/info.json", "*meta/episodes.jsonl"]


def download_tables(repo_id: str, revision: str | None, token: str | bool | None) -> Path:
    """The snapshot's folder in the Hub's cache."""
    from huggingface_hub import errors, snapshot_download

    with hub_errors(repo_id, revision):
        try:
            folder = snapshot_download(
                repo_id,
                repo_type="dataset",
                revision=revision,
                token=token,
                allow_patterns=_TABLES + _METADATA,
            )
        except errors.EntryNotFoundError as error:
            raise ActionCodec2Error(
                f"{repo_id} is not a folder, the cache lacks all or part of that dataset, and the "
                "Hub did not supply it. Check the name, the connection and HF_HUB_OFFLINE."
            ) from error
    if not any(any(Path(folder).rglob(pattern)) for pattern in _TABLES):
        raise ActionCodec2Error(
            f"{repo_id} has no parquet or CSV file, and only those are fetched. Download it with "
            f"`hf download {repo_id} --repo-type dataset --local-dir DIR`, and give that folder."
        )
    return Path(folder)
