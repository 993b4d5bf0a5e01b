"""The program that runs one probe in a process of its own. It is started by path, not imported."""

import importlib
import json
import math
import os
import resource
import signal
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

#: The parent stops a probe first. This margin ends one whose parent has itself been killed.
_ORPHAN_MARGIN_S = 5


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(math.ceil(request["timeout_s"]) + _ORPHAN_MARGIN_S)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Drivers print as they please, so the answer gets stdout to itself.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path[:] = request["path"]
    name, _, function = request["target"].partition(":")
    try:
        if request["file"]:
            module = ModuleType(name)
            SourceFileLoader(name, request["file"]).exec_module(module)
        else:
            module = importlib.import_module(name)
        probe = getattr(module, function)
        text = json.dumps({"value": probe(*request["arguments"])})
    except BaseException as error:
        text = json.dumps({"error": f"{type(error).__name__}: {error}"})
    answer.write(text)
    answer.close()
    os._exit(0)  # a driver's exit handlers may hang as well


if __name__ == "__main__":
    main()
