"""Moves a layer's routed experts to the host, and leaves the device other work meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accel.models.parts import Argument, Glue, Input, Op, View
from accel.spi import ExpertsProblem

#: What the host computes in. Converting on the device keeps torch's threads off the host's cores.
HOST_DTYPE = "float32"
#: The device's buffers for what crosses. The host has one like each.
TO_HOST, FROM_HOST = "to_host", "from_host"


def with_experts_on_host(layer: Sequence[Op]) -> list[Op]:
    for index, op in enumerate(layer):
        if isinstance(op.what, ExpertsProblem):
            problem, (*inputs, out) = replace(op.what, dtype=HOST_DTYPE), op.arguments
            # A token's input, its experts' ids and their weights make one row, for one copy.
            packed = View(TO_HOST, problem.width + 2 * problem.top_k, dtype=HOST_DTYPE)
            result = View(FROM_HOST, problem.width, dtype=HOST_DTYPE)
            meanwhile, after = _independent_first(layer[index + 1 :], out)
            return [
                *layer[:index],
                Op(Glue.PACK_ROUTED, (), (*inputs, packed)),
                Op(Glue.SEND_TO_HOST, (), (packed, Input.BATCH), on_host=True),
                *meanwhile,
                Op(problem, op.constants, (result,), on_host=True),
                Op(Glue.COPY, (), (out, result)),
                *after,
            ]
    return list(layer)


def _independent_first(ops: Sequence[Op], awaited: Argument) -> tuple[list[Op], list[Op]]:
    """The ops that can run before `awaited` is written, such as a shared expert, and the others."""
    independent, dependent, blocked = [], [], {_storage(awaited)}
    for op in ops:
        used = set(map(_storage, op.arguments)) - {None}
        if used & blocked or op.what is Glue.ALL_REDUCE:
            dependent.append(op)
            blocked |= used
        else:
            independent.append(op)
    return independent, dependent


def _storage(argument: Argument) -> Argument | str:
    return argument.buffer if isinstance(argument, View) else argument
