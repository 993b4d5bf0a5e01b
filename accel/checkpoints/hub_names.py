"""The ways in which people name a model on the hub."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

_PART = r"\w[\w.-]*"
_HOST = r"(?:(?:https?://)?(?:www\.)?(?:hf\.co|huggingface\.co)/|hf://)"
_FORMS = (
    # As a browser shows a repository, a folder or a file.
    rf"{_HOST}(?P<repository>{_PART}/{_PART})/(?:tree|blob|resolve)"
    r"/(?P<revision>refs/pr/\d+|[^/?#]+)(?:/(?P<path>[^?#]*))?(?:[?#].*)?",
    rf"{_HOST}?(?P<repository>{_PART}/{_PART})/(?P<path>(?:{_PART}/)*{_PART}\.gguf)",
    rf"{_HOST}(?P<repository>(?:{_PART}/)?{_PART})(?::(?P<tag>{_PART}))?/?(?:[?#].*)?",
    rf"(?P<repository>{_PART}/{_PART}):(?P<tag>{_PART})",
    rf"(?P<repository>(?:{_PART}/)?{_PART})(?<!\.gguf)",
)


class HubName(NamedTuple):
    repository: str
    revision: str | None = None
    #: A file or a folder in the repository.
    path: str | None = None
    #: Picks one of its GGUF files, as `Q4_K_M` does.
    tag: str | None = None


def parse_hub_name(name: str) -> HubName | None:
    for form in _FORMS:
        if found := re.fullmatch(form, name, re.IGNORECASE):
            fields = {key: unquote(text) for key, text in found.groupdict().items() if text}
            return None if ".." in fields.get("path", "").split("/") else HubName(**fields)
    return None
