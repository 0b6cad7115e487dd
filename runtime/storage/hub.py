"""Fetches a codec's data, and none of its code, from one commit of a Hub repository."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import ActionCodec2Error
from ..limits import MAX_JSON_BYTES, MAX_MANIFEST_BYTES
from .manifest import MANIFEST_NAME, MAX_TABLES_BYTES, TABLES_NAME, Manifest, vocabulary_name
from .variants import no_codec

DOWNLOAD_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "token",
)
_REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_repo_id(source: object) -> bool:
    """Whether `source` has the form `owner/name`. A Path never does."""
    return isinstance(source, str) and bool(_REPO_ID.fullmatch(source))


def download_codec(repo_id: str, inner: PurePosixPath, options: dict[str, Any]) -> Path:
    """The folder in the Hub's cache that holds the codec at `inner`."""
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    options = {key: value for key, value in options.items() if value is not None}
    with hub_errors(repo_id, options.get("revision")):
        try:
            folder = _download(repo_id, inner / MANIFEST_NAME, MAX_MANIFEST_BYTES, options).parent
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            raise no_codec(repo_id, inner, _file_names(repo_id, options)) from None
        # The branch may move at any moment. The snapshot's folder is named by its commit.
        options["revision"] = folder.parts[-1 - len(inner.parts)]
        budget = MAX_JSON_BYTES
        for index in range(Manifest.read(folder).vocabulary_count):
            path = _download(repo_id, inner / vocabulary_name(index), budget, options)
            budget -= path.stat().st_size
        _download(repo_id, inner / TABLES_NAME, MAX_TABLES_BYTES, options)
    return folder


@contextmanager
def hub_errors(repo_id: str, revision: str | None = None) -> Iterator[None]:
    """Turn whatever the Hub's client raises into an `ActionCodec2Error` with a remedy."""
    try:
        yield
    except ActionCodec2Error:
        raise
    except Exception as error:  # Each release of the client has another HTTP library's errors.
        raise ActionCodec2Error(_explain(error, repo_id, revision or "main")) from error


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status that caused `error`, if one did."""
    return getattr(getattr(error, "response", None), "status_code", None)


def _download(repo_id: str, name: PurePosixPath, max_bytes: int, options: dict[str, Any]) -> Path:
    import huggingface_hub as client

    revision, size = options.get("revision"), None
    cached = client.try_to_load_from_cache(repo_id, str(name), options.get("cache_dir"), revision)
    if not isinstance(cached, str) and not options.get("local_files_only"):
        access = {key: options[key] for key in ("token", "proxies") if key in options}
        with suppress(Exception):  # The download meets the same fault, and reports it better.
            url = client.hf_hub_url(repo_id, str(name), revision=revision)
            size = client.get_hf_file_metadata(url, **access).size
    if size is not None and size > max_bytes:
        raise ActionCodec2Error(
            f"{name} in {repo_id} is too large: {size:,} bytes, and the limit is {max_bytes:,}. "
            "Check that it is the right repository."
        )
    return Path(client.hf_hub_download(repo_id, str(name), **options))


def _file_names(repo_id: str, options: dict[str, Any]) -> list[str]:
    from huggingface_hub import HfApi

    with suppress(Exception):  # They only serve to improve another error's message.
        api = HfApi(token=options.get("token"))
        return api.list_repo_files(repo_id, revision=options.get("revision"))
    return []


def _explain(error: Exception, repo_id: str, revision: str) -> str:
    from huggingface_hub import errors

    log_in = "pass token=, set HF_TOKEN or call huggingface_hub.login()"
    detail = " ".join(str(error).split())[:400]
    if isinstance(error, errors.GatedRepoError):
        return f"{repo_id} is gated. Ask for access on its Hub page, then {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"{repo_id} is not a folder, nor a Hub repository that you can see. Check the name; "
            f"for a private repository, {log_in}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo_id} has no revision {revision!r}. Name one of its branches, tags or commits."
    is_refused = {status_of(error), status_of(error.__cause__)} & {401, 403}
    if is_refused or isinstance(error, errors.LocalTokenNotFoundError):
        return f"The Hub refused access to {repo_id}. With a token that has the right, {log_in}."
    if isinstance(error, errors.LocalEntryNotFoundError):
        return (
            f"{repo_id} is not a folder, the cache lacks this codec at revision {revision!r}, and "
            "the Hub is out of reach or switched off (local_files_only, HF_HUB_OFFLINE). "
            "Load it once online, with the same cache_dir."
        )
    if isinstance(error, errors.EntryNotFoundError):
        return f"The codec in {repo_id} is incomplete; push it again. ({detail})"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{repo_id} is out of reach in offline mode; unset HF_HUB_OFFLINE."
    if isinstance(error, errors.HFValidationError):
        return f"{repo_id!r:.120} is not a repository's name, such as 'owner/name'. ({detail})"
    return (
        f"The transfer for {repo_id} failed ({type(error).__name__}: {detail}). "
        "Check the options, the connection and the disk, and try again."
    )
