"""Pushes a codec to the Hub as one commit.

A push is a save into a mirror of the repository, and the commit is what that save changed. So the
rules for whose files may be replaced or removed are those of a local save.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError
from huggingface_hub.hf_api import RepoFile

from ..errors import ActionCodec2Error
from ..kernels.project_files import code_files
from .artifact import Artifact
from .hub import hub_errors, status_of
from .manifest import (
    CARD_NAME,
    CONFIG_NAME,
    MANIFEST_NAME,
    MAX_TABLES_BYTES,
    TABLES_NAME,
    Manifest,
    vocabulary_name,
)
from .placing import ENTRY_FILES, place_artifact
from .variants import inner_folder

_ATTEMPTS = 5
_BRANCH_MOVED = 412


def push_artifact(
    artifact_for: Callable[[str], Artifact],
    repo_id: str,
    *,
    subfolder: str | None = None,
    variant: str | None = None,
    private: bool | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    create_pr: bool = False,
) -> CommitInfo:
    """Push `artifact_for(the repository's full name)`; see `ActionCodec2.push_to_hub`."""
    inner_folder(subfolder, variant)
    if not isinstance(repo_id, str):
        raise ActionCodec2Error(f"repo_id={repo_id!r:.80} must be a str, such as 'owner/name'.")
    artifact = artifact_for(repo_id)  # First, so that a bad argument makes no repository.
    api = HfApi(token=token)
    with hub_errors(repo_id, revision):
        full_name = open_repository(api, repo_id, private)
        artifact = artifact if full_name == repo_id else artifact_for(full_name)
        for _ in range(_ATTEMPTS):
            head = head_of(api, full_name, revision)
            added, removed = _Push(api, full_name, head, artifact, subfolder, variant).changes()
            _check_none_ignored(api, full_name, added, revision, create_pr)
            try:
                return api.create_commit(
                    full_name,
                    [*added, *removed],
                    commit_message=commit_message or "Upload an ActionCodec2 codec",
                    commit_description=commit_description,
                    revision=revision,
                    create_pr=create_pr,
                    parent_commit=head,
                )
            except HfHubHTTPError as error:
                if status_of(error) != _BRANCH_MOVED:
                    raise
    raise ActionCodec2Error(f"{repo_id} keeps changing; push once the other pushes have finished.")


def open_repository(api: HfApi, repo_id: str, private: bool | None) -> str:
    """Its full name. It is made if it is missing."""
    full_name = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if private and api.model_info(full_name).private is False:
        raise ActionCodec2Error(
            f"{full_name} exists and is public, so with private=True nothing was pushed. "
            "Make it private in its settings, or name another repository."
        )
    return str(full_name)


def head_of(api: HfApi, repo_id: str, revision: str | None) -> str:
    """The commit of a branch, which is made if it is missing."""
    try:
        return str(api.model_info(repo_id, revision=revision).sha)
    except RevisionNotFoundError:
        if revision is None or revision.startswith("refs/"):
            raise
        api.create_branch(repo_id, branch=revision, exist_ok=True)
        return str(api.model_info(repo_id, revision=revision).sha)


def _check_none_ignored(
    api: HfApi, repo_id: str, added: list[CommitOperationAdd], revision: str | None, create_pr: bool
) -> None:
    """The client drops such files without a word, which would commit half a codec."""
    api.preupload_lfs_files(
        repo_id, added, revision=revision, create_pr=create_pr, free_memory=False
    )
    for addition in added:
        if getattr(addition, "_should_ignore", False):
            raise ActionCodec2Error(
                f"The .gitignore of {repo_id} excludes {addition.path_in_repo}, so nothing was "
                "pushed. Change that file, or name another repository."
            )


@dataclass(frozen=True)
class _Push:
    api: HfApi
    repo_id: str
    head: str
    artifact: Artifact
    subfolder: str | None
    variant: str | None

    def changes(self) -> tuple[list[CommitOperationAdd], list[CommitOperationDelete]]:
        tree = self.api.list_repo_tree(self.repo_id, recursive=True, revision=self.head)
        remote = {file.path: file for file in tree if isinstance(file, RepoFile)}
        with tempfile.TemporaryDirectory(prefix="actioncodec2-") as scratch:
            mirror = Path(scratch, "mirror")
            mirrored = self._mirror(remote, mirror)
            try:
                files = self._save(mirror)
            except ActionCodec2Error as error:
                reason = str(error).replace(str(mirror), self.repo_id)
                raise ActionCodec2Error(
                    f"Nothing was pushed. {reason} push_to_hub takes subfolder= for that."
                ) from None
            removed = [name for name in mirrored if not os.path.lexists(mirror / name)]
        return (
            [CommitOperationAdd(n, data) for n, data in files.items() if _differs(remote, n, data)],
            [CommitOperationDelete(name, is_folder=False) for name in removed],
        )

    def _save(self, top: Path) -> dict[str, bytes]:
        paths = place_artifact(self.artifact, top, subfolder=self.subfolder, variant=self.variant)
        return {Path(path).relative_to(top).as_posix(): Path(path).read_bytes() for path in paths}

    def _mirror(self, remote: dict[str, RepoFile], top: Path) -> list[str]:
        """Copy the files that a save may read. Empty ones stand for the rest, such as weights."""
        mirrored = []
        for name in remote:
            with suppress(ActionCodec2Error, OSError):  # No codec has a name that cannot be made.
                path = top / inner_folder(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                mirrored.append(name)

        inner, library = inner_folder(self.subfolder, self.variant), code_files()
        ours = {str(inner / name): path for name, path in library.items()}
        ours |= {name: library[name] for name in ENTRY_FILES}

        def copy(names: set[str]) -> None:
            for name in names.intersection(mirrored):
                if name in ours and not _differs(remote, name, data := ours[name].read_bytes()):
                    (top / name).write_bytes(data)
                elif remote[name].size <= MAX_TABLES_BYTES:
                    (top / name).write_bytes(self._download(name, top.with_name("cache")))

        count = len(self.artifact.vocabularies)
        data_names = {*map(vocabulary_name, range(count)), TABLES_NAME}
        known = {str(inner / name) for name in (*data_names, MANIFEST_NAME, CONFIG_NAME, CARD_NAME)}
        known |= {*ours, MANIFEST_NAME, str(inner_folder(self.subfolder) / MANIFEST_NAME)}
        copy(known)
        with suppress(ActionCodec2Error):
            copy({str(inner / name) for name in Manifest.read(top / inner).code} - known)
        return mirrored

    def _download(self, name: str, cache: Path) -> bytes:
        path = self.api.hf_hub_download(self.repo_id, name, revision=self.head, cache_dir=cache)
        return Path(path).read_bytes()


def _differs(remote: dict[str, RepoFile], name: str, data: bytes) -> bool:
    git_id = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
    return name not in remote or remote[name].blob_id != git_id
