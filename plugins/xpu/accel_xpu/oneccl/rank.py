"""One rank of the rehearsal: an all-reduce on host memory through oneCCL's C API.

It runs as a script, `rank.py LIBRARY RANK PIPE [PLUG_IN...]`, and imports nothing of Accel, so that
it starts at once. Rank 0 writes the group's id to the file descriptor PIPE, and rank 1 reads it
there. Real ranks load their libraries through this module too.
"""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

RANKS = 2
_VALUES = 1024
_FLOAT32 = 7
_SUM = 0
_NOT_FOUND = re.compile(r"([^/:]+): cannot open shared object file")


class _UniqueId(ctypes.Structure):
    _fields_ = (("data", ctypes.c_byte * 4096),)


def load(library: str) -> ctypes.CDLL:
    """Loads it by its path, and first whatever it needs that only its own folder has.

    Intel's wheels record no search path, and oneCCL asks for its plug-in and for libfabric by name
    alone. The dynamic loader answers to the name of a library that it already holds.
    """
    tried = set()
    while True:
        try:
            return ctypes.CDLL(library)
        except OSError as error:
            missing = _NOT_FOUND.match(str(error))
            beside = missing and Path(library).with_name(missing[1])
            if not beside or beside in tried or not beside.exists():
                raise
            tried.add(beside)
            load(str(beside))


def main(library: str, rank: int, pipe: int, plug_ins: Sequence[str]) -> None:
    oneccl = load(library)
    for each in plug_ins:
        load(each)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(oneccl, name)(*arguments):
            sys.exit(f"{name} returned {status}")

    group = _UniqueId()
    with os.fdopen(pipe, "rb" if rank else "wb") as stream:
        if rank == 0:
            call("onecclGetUniqueId", ctypes.byref(group))
            stream.write(bytes(group))
        elif sent := stream.read():
            group = _UniqueId.from_buffer_copy(sent)
        else:
            sys.exit("rank 0 gave no id")

    communicator = ctypes.c_void_p()
    call("onecclCommInitRank", ctypes.byref(communicator), ctypes.c_size_t(RANKS), group, rank)
    values = (ctypes.c_float * _VALUES)(*(index + rank for index in range(_VALUES)))
    count = ctypes.c_size_t(_VALUES)
    call("onecclAllReduce", values, values, count, _FLOAT32, _SUM, communicator, None)
    if list(values) != [RANKS * index + sum(range(RANKS)) for index in range(_VALUES)]:
        sys.exit("the all-reduce gave a wrong sum")
    call("onecclCommDestroy", communicator)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
