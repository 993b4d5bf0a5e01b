"""Reads the YAML file of `--config`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accel.spi import Finding, InputError

_NULL_TAG = "tag:yaml.org,2002:null"
_ONE_A_LINE = "Write one `key: value` on each line, with plain spaces and no no-break ones."


def read_config(path: Path, names: Mapping[str, str]) -> dict[str, tuple[Any, str]]:
    """Each option in the file, with its unparsed value and its place.

    `names` maps every accepted key to its option's name.
    """
    import yaml
    from yaml.reader import ReaderError

    try:
        # Nodes, not values: each option parses its own text, so YAML never guesses a type.
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise _invalid(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except ReaderError:
        message = f"{path} is not text in UTF-8, or in UTF-16 with a byte-order mark."
        raise _invalid(message, "Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or error
        raise _invalid(f"{place} is not valid YAML: {problem}.") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise _invalid(f"{path} does not hold keys and values.")

    found: dict[str, tuple[Any, str]] = {}
    for key, node in root.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        spelled = str(key.value).strip().lstrip("-").lower().replace("-", "_")
        if spelled not in names:
            nearest = difflib.get_close_matches(spelled, names, n=1)
            fix = f"Did you mean {nearest[0]}? " if nearest else ""
            fix += "The keys are the flags of `accel COMMAND --help`."
            raise _invalid(f"{place}: there is no setting named {key.value!r}.", fix)
        name = names[spelled]
        if name in found:
            raise _invalid(f"{place}: {name} is set a second time.", "Keep one of the two.")
        if name == "speculative_config" and isinstance(node, yaml.MappingNode):
            found[name] = ({k.value: v.value for k, v in node.value}, f"{key.value} ({place})")
            continue
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise _invalid(f"{place}: {name} takes a value or a list of values.")
        value = node.value if isinstance(node, yaml.ScalarNode) else [i.value for i in items]
        if node.tag != _NULL_TAG:
            found[name] = (value, f"{key.value} ({place})")
    return found


def _invalid(message: str, fix: str = _ONE_A_LINE) -> InputError:
    return InputError(Finding.error("config-invalid", message, fix))
