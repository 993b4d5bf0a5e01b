"""Gets a repository's files from the hub's cache, or else from the hub.

A file is absent only where the hub has said so, now or in a record in the cache. Where the hub
cannot be asked, that is an error: the model might answer differently with the file.
"""

from __future__ import annotations

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from accel.spi import AccelError, Finding, InputError, LaunchError
from accel.spi.text import exception_text

_NO_ACCESS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class HubRepository:
    """The first file that is found fixes the commit from which all others come."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._revision = name, revision
        #: The cache's folder for that commit.
        self.folder: Path | None = None
        self._first_file = ""
        self._has_answered = False
        #: The commit that `read` reads from. A download goes by the revision, for the cache to
        #: note where that points.
        self._read_commit: str | None = None

    def find(self, filename: str) -> Path | None:
        """The file's path, downloaded where need be; None where the repository has no such file."""
        try:
            path = self._find(filename)
        except Exception as error:
            raise self._failure(filename, error) from error
        if path and not self.folder:
            self.folder, self._first_file = path.parents[filename.count("/")], filename
        if path and self._read_commit not in (None, self._commit):
            message = f"{self.name} changed on the hub after the header of {filename} was read."
            fix = "Run the command again. To stay with one version, pass --revision COMMIT."
            raise LaunchError(Finding.error("hub-model-changed", message, fix))
        return path

    def cached(self, filename: str) -> Path | None:
        """As `find`, for a file that needs no download."""
        import huggingface_hub as hub

        with suppress(hub.errors.HFValidationError):
            if hub.try_to_load_from_cache(self.name, filename, revision=self._version):
                return self.find(filename)
        return None

    def size_to_download(self, filename: str) -> int | None:
        """None where `find` would fail or find nothing."""
        import huggingface_hub as hub

        with suppress(Exception):
            metadata = hub.get_hf_file_metadata(self._url(filename))
            self._read_commit = self._read_commit or metadata.commit_hash
            return metadata.size
        return None

    def read(self, filename: str, start: int, size: int) -> bytes:
        """A range of a file's bytes, which the cache does not keep."""
        import huggingface_hub as hub
        from huggingface_hub import constants

        headers = hub.utils.build_hf_headers()  # type: ignore[attr-defined]
        headers["Range"] = f"bytes={start}-{start + size - 1}"
        data, timeout = bytearray(), constants.HF_HUB_DOWNLOAD_TIMEOUT
        try:
            with hub.get_session().stream(
                "GET", self._url(filename), headers=headers, follow_redirects=True, timeout=timeout
            ) as response:
                response.raise_for_status()
                # A mirror may ignore the range, and send the file from its start.
                unwanted = 0 if response.status_code == HTTPStatus.PARTIAL_CONTENT else start
                for chunk in response.iter_bytes():
                    data += chunk[unwanted:]
                    unwanted = max(0, unwanted - len(chunk))
                    if len(data) >= size:
                        break
        except Exception as error:
            raise self._failure(filename, error) from error
        return bytes(data[:size])

    def files(self) -> dict[str, int]:
        """Each file's size. Where the hub cannot be asked and left no list, those in the cache."""
        import huggingface_hub as hub
        from huggingface_hub.utils.tqdm import disable_progress_bars

        if (listed := self._listing()) is not None:
            return listed
        try:
            with disable_progress_bars():
                # Only a download stores the list, and every repository has this small file.
                folder = hub.snapshot_download(
                    self.name, revision=self._version, allow_patterns=".gitattributes"
                )
        except Exception as error:
            raise self._failure("The list of files", error) from error
        return self._listing() or files_in(Path(folder))

    @property
    def _commit(self) -> str | None:
        return self.folder.name if self.folder else None

    @property
    def _version(self) -> str | None:
        return self._commit or self._revision

    def _url(self, filename: str) -> str:
        import huggingface_hub as hub

        return hub.hf_hub_url(self.name, filename, revision=self._read_commit or self._version)

    def _find(self, filename: str) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub import errors

        cached = hub.try_to_load_from_cache(self.name, filename, revision=self._version)
        if cached is not None:
            # Anything but a path is the cache's note that the hub has no such file.
            return Path(cached) if isinstance(cached, str) else None
        is_listed = self._is_listed(filename)
        if is_listed is False:
            return None
        try:
            self._require_an_answer(filename)
            return Path(hub.hf_hub_download(self.name, filename, revision=self._version))
        except errors.RemoteEntryNotFoundError:
            if is_listed:
                raise
            return None
        except Exception as error:
            if not self._commit or _status(error) != HTTPStatus.NOT_FOUND:
                raise
            # Mirrors often leave out the header that tells a missing file from other faults, and
            # then the cache notes nothing. The list of files settles it, for offline runs too.
            self._cache_listing()
            if self._is_listed(filename):
                raise
            return None

    def _require_an_answer(self, filename: str) -> None:
        """A download tries again for half a minute; this says at once that there is no hub."""
        import huggingface_hub as hub

        if not self._has_answered:
            # Any status is an answer, and the download deals with it.
            with suppress(hub.errors.HfHubHTTPError):
                hub.get_hf_file_metadata(self._url(filename))
            self._has_answered = True

    def _is_listed(self, filename: str) -> bool | None:
        """None without a list of files."""
        listed = self._listing() if self._commit else None
        return None if listed is None else filename in listed

    def _listing(self) -> dict[str, int] | None:
        """The list of files that `hf download` leaves in the cache."""
        import huggingface_hub as hub

        try:
            files = hub.get_cached_repo_tree(self.name, revision=self._version)
        except (hub.errors.CachedRepoTreeNotFoundError, hub.errors.HFValidationError):
            return None
        return {file.path: file.size for file in files}

    def _cache_listing(self) -> None:
        import huggingface_hub as hub
        from huggingface_hub.utils.tqdm import disable_progress_bars

        # A mirror need not serve lists. Its 404 is then all that can be known.
        with suppress(OSError), disable_progress_bars():
            # Only a download stores the list, so this asks for a file that is already there.
            hub.snapshot_download(self.name, revision=self._commit, allow_patterns=self._first_file)

    def _failure(self, filename: str, error: Exception) -> AccelError:
        from huggingface_hub import constants, errors

        status = _status(error)
        if isinstance(error, errors.RevisionNotFoundError):
            message = f"{self.name} has no revision {self._version}."
            fix = "Name a branch, a tag or a commit's hash."
            return InputError(Finding.error("model-not-found", message, fix))
        is_withheld = self._commit is not None and status == HTTPStatus.NOT_FOUND
        if (status in _NO_ACCESS and not is_withheld) or isinstance(
            error, errors.HFValidationError
        ):
            message = f"{self.name} is neither a folder nor a hub model that this account can read."
            fix = f"Check the name{' and the revision' if self._revision else ''}. "
            fix += "For a private or gated model, run `hf auth login`."
            return InputError(Finding.error("model-not-found", message, fix))
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            message = f"Cannot store {filename} of {self.name}: {error}."
            fix = f"Make room in {constants.HF_HUB_CACHE}, or point HF_HOME at a writable folder."
            return LaunchError(Finding.error("hub-cache-unwritable", message, fix))
        why = "does not deliver it" if is_withheld else "cannot be reached"
        message = f"{filename} of {self.name} is not in the cache, and the hub {why}."
        fix = (
            "Unset HF_HUB_OFFLINE for one run"
            if constants.HF_HUB_OFFLINE
            else "Check the network, HTTPS_PROXY and HF_ENDPOINT"
        )
        if self.folder and not self._is_listed(filename):
            fix += f". If the model has no such file, name {self.folder} as the model."
        else:
            fix += ", or name a local folder."
        cause = exception_text(error.__cause__ or error).splitlines()[0]
        return LaunchError(Finding.error("hub-unreachable", message, fix, cause=cause))


def files_in(folder: Path) -> dict[str, int]:
    """The size of each file in a folder, or one level below it."""
    paths = filter(Path.is_file, (*folder.glob("*"), *folder.glob("*/*")))
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}


def _status(error: Exception) -> int | None:
    responses = (getattr(failure, "response", None) for failure in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)
