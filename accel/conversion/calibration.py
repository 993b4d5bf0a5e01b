"""Rounds each matrix for the inputs that it really gets, layer by layer.

Sample text runs through the original model and the converted one side by side. Each matrix is
rounded to give, from the converted model's inputs, what the original gives from its own, so it
also undoes some of the error before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from accel.checkpoints.base import Checkpoint
from accel.conversion.passes import LayerPass, Model, Texts, in_format
from accel.kernels.ops.activation import activated
from accel.kernels.ops.experts import by_expert
from accel.lowbit.formats import DENSE_FORMATS
from accel.lowbit.gptq import compensate
from accel.lowbit.grids import GRIDS
from accel.models.layers.layer import RESIDUAL, UPDATE
from accel.models.parts import Matrix, Op, Vector, View, WeightSlice
from accel.models.weights import CheckpointWeights
from accel.registry.kernels import KernelPicker
from accel.spi import ExpertsProblem, Finding, InputError, Weight

#: The share of the earlier error that a matrix tries to undo. All of it would fit noise too.
_CORRECTION = 0.5
#: A token counts for no more than this many typical ones in length. The first of a text can be
#: hundreds of times as long, and would drown the rest.
_LONGEST = 4.0
#: Tokens that every expert is calibrated on besides its own, which may be none.
_COMMON_TOKENS = 256
_CHUNK_TOKENS = 1024


def calibrated_layers(
    model: Model, checkpoint: Checkpoint, picker: KernelPicker, texts: Texts
) -> Iterator[dict[str, Weight]]:
    """For each layer, its 4-bit modules. Use it inside the backend's context."""
    layout, done = model.layout, dict[str, Weight]()
    originals = CheckpointWeights(checkpoint)
    bind_original = model.binder(picker, originals, texts).bind
    bind_converted = model.binder(picker, CheckpointWeights(checkpoint, done), texts).bind
    original, converted = (LayerPass(layout, picker.device, texts) for _ in range(2))

    def advance(op: Op) -> None:
        has_matrix = any(isinstance(constant, Matrix) for constant in op.constants)
        original.run(bind_original([in_format(op, layout.precision.dense) if has_matrix else op]))
        converted.run(bind_converted([op]))

    for op in layout.entry:
        advance(op)
    for spec, layer in zip(layout.spec.layers, layout.layers, strict=True):
        for op in layer:
            matrix = next(iter(op.constants), None)
            if isinstance(op.what, ExpertsProblem):
                done |= _experts(op, op.what, originals, converted)
            elif isinstance(matrix, Matrix) and matrix.format.name in GRIDS:
                out = op.arguments[-1]
                joins = isinstance(out, View) and out.buffer == UPDATE
                adds = joins and not spec.output_norms
                done |= _linear(op, matrix, originals, original, converted, adds)
            advance(op)
        yield dict(done)
        done.clear()


def _linear(
    op: Op,
    matrix: Matrix,
    originals: CheckpointWeights,
    original: LayerPass,
    converted: LayerPass,
    adds_to_residual: bool,
) -> dict[str, Weight]:
    x, exact = (stream.values[op.arguments[0]] for stream in (converted, original))
    lengths = torch.linalg.vector_norm(x, dim=1, dtype=torch.float32).to("cpu")
    shares = (_LONGEST * lengths.median() / lengths).nan_to_num(1.0).clamp(max=1).square()
    shares = shares.unsqueeze(1).to(x.device)
    covariance, drift = (shares.new_zeros(matrix.columns, matrix.columns) for _ in range(2))
    residual_drift = shares.new_zeros(matrix.rows, matrix.columns)
    for first in range(0, len(x), _CHUNK_TOKENS):
        span = slice(first, first + _CHUNK_TOKENS)
        inputs = x[span].float()
        weighted = inputs * shares[span]
        covariance.addmm_(inputs.T, weighted)
        drift.addmm_((exact[span] - inputs).T, weighted)
        if adds_to_residual:
            behind = original.buffers[RESIDUAL][span] - converted.buffers[RESIDUAL][span]
            residual_drift.addmm_(behind.float().T, weighted)
    values = _whole_values(matrix, originals)
    pull = values @ drift.to("cpu")
    if adds_to_residual:
        pull += residual_drift.to("cpu")
    return _rounded(matrix, values, covariance.to("cpu"), _CORRECTION * pull)


def _experts(
    op: Op, problem: ExpertsProblem, originals: CheckpointWeights, converted: LayerPass
) -> dict[str, Weight]:
    x, expert_ids = (converted.values[argument].to("cpu") for argument in op.arguments[:2])
    common = torch.arange(len(x)) % max(1, len(x) // _COMMON_TOKENS) == 0
    stacks = [constant.each() for constant in op.constants if isinstance(constant, Matrix)]
    vectors = (originals.vector(each) for each in op.constants if isinstance(each, Vector))
    biases = by_expert(next(vectors, None), problem.experts)
    done: dict[str, Weight] = {}
    for expert, (gate_up, down) in enumerate(zip(*stacks, strict=True)):
        inputs = x[(expert_ids == expert).any(1) | common].float()
        values = _whole_values(gate_up, originals)
        if gate_up.format.name in GRIDS:
            done |= _rounded(gate_up, values, inputs.T @ inputs, None)
        if down.format.name in GRIDS:
            hidden = activated(
                problem.activation, functional.linear(inputs, values, biases[expert])
            )
            done |= _rounded(down, _whole_values(down, originals), hidden.T @ hidden, None)
    return done


def _modules(matrix: Matrix) -> Sequence[WeightSlice]:
    return [WeightSlice.whole(piece.module, *piece.shape) for piece in matrix.pieces]


def _whole_values(matrix: Matrix, originals: CheckpointWeights) -> Tensor:
    """The matrix's modules with their rows as stored, which is how they are written again."""
    return originals.matrix(Matrix(tuple(_modules(matrix)), DENSE_FORMATS["float32"])).dequantize()


def _rounded(
    matrix: Matrix, values: Tensor, covariance: Tensor, pull: Tensor | None
) -> dict[str, Weight]:
    name = f"{matrix.pieces[0].module}.weight"
    if not covariance.diagonal().isfinite().all():
        message = f"The inputs of {name} overflow on the calibration text."
        raise InputError(Finding.error("calibration-failed", message, "Pass --dtype float32."))
    weight, first, modules = compensate(values, covariance, pull, matrix.format, name), 0, {}
    for piece in _modules(matrix):
        modules[piece.module] = weight.take_rows(slice(first, first + piece.height))
        first += piece.height
    return modules
