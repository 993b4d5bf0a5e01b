"""Measures how much each module's rounding adds to the model's KL.

A small change `d` to a product's output adds about `(g . d)^2 / 2`, where `g` is the gradient of
the log-probability of tokens drawn from the model itself. One pass forward and one back, a layer
at a time, gives `g` for every product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from accel.checkpoints.base import Checkpoint
from accel.conversion.passes import HOST, LayerPass, Model, Texts
from accel.kernels.ops.activation import activated
from accel.kernels.ops.experts import by_expert
from accel.kernels.portable.recurrent import TorchScan
from accel.lowbit.convert import quantize
from accel.lowbit.formats import DENSE_FORMATS
from accel.models.caches import Cache
from accel.models.decoder import Bound
from accel.models.layers.layer import NORMED, RESIDUAL, UPDATE
from accel.models.layout import caches_of
from accel.models.parts import Matrix, Op, Vector
from accel.models.weights import CheckpointWeights
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry
from accel.spi import BoundOp, ExpertsProblem, Format, LinearProblem, ScanProblem

#: For each module, with `EXPERT` for all experts, the KL that each format would add.
Costs = dict[str, dict[str, float]]
#: Rows that stand for a module's: its errors are alike enough, and rounding is the slow part.
_ROW_STEP = 4
_LOGIT_ROWS = 128


class _Product(NamedTuple):
    """A matrix, and the sum over tokens of each value's squared gradient."""

    matrix: Matrix
    values: Tensor
    curvature: Tensor

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        out = functional.linear(x, self.values, bias)
        if out.requires_grad:
            squares = x.detach().square()

            def gather(gradient: Tensor) -> None:
                self.curvature.addmm_(gradient[:, ::_ROW_STEP].square().T, squares)

            out.register_hook(gather)
        return out


def measure_costs(
    model: Model,
    checkpoint: Checkpoint,
    registry: Registry,
    texts: Texts,
    formats: Sequence[Format],
) -> Costs:
    """It runs on the host, in float32, through the reference ops."""
    wide = DENSE_FORMATS["float32"]
    precision = replace(model.layout.precision, activations="float32", cache="float32", dense=wide)
    model = model.at(precision).unquantized()
    layout, weights = model.layout, CheckpointWeights(checkpoint)
    bind = model.binder(KernelPicker(registry, HOST), weights, texts).bind
    products: list[_Product] = []
    # What the entry leaves for every layer, beside the residual.
    beside = [view.buffer for view in layout.carried if view.buffer != RESIDUAL]
    from_entry: dict[tuple[tuple[int, ...], str], Tensor] = {}
    # Caches that a later layer reads. No gradient flows back through them.
    shared = {c for at, ops in enumerate(layout.layers) for c in caches_of(ops) if c.layer != at}
    written: dict[tuple[int, ...], dict[Cache, Tensor]] = defaultdict(dict)

    def bind_measured(op: Op) -> Bound:
        if isinstance(op.what, ScanProblem):
            # By chunks. The reference would keep a state for each token, for the gradient.
            vectors = (weights.vector(c) if isinstance(c, Vector) else None for c in op.constants)
            log_rate, step_bias, skip = vectors
            assert log_rate is not None and step_bias is not None
            return Bound(TorchScan(op.what, HOST, log_rate, step_bias, skip), op.arguments)
        measured = _measured(op, weights, products)
        return Bound(measured, op.arguments) if measured else bind([op])[0]

    def run(ops: Sequence[Bound], text: Sequence[int], state: Tensor | None) -> LayerPass:
        stream = LayerPass(layout, HOST, [text])
        if state is not None:
            stream.buffers[RESIDUAL].copy_(state)
            for name in beside:
                stream.buffers[name].copy_(from_entry[tuple(text), name])
        stream.caches |= {cache: each.clone() for cache, each in written[tuple(text)].items()}
        with _saving_copies():
            stream.run(ops)
        if not torch.is_grad_enabled():
            written[tuple(text)] |= {c: each for c, each in stream.caches.items() if c in shared}
        if state is None:
            from_entry.update({(tuple(text), name): stream.buffers[name] for name in beside})
        return stream

    def forward(ops: Sequence[Bound], text: Sequence[int], state: Tensor | None) -> Tensor:
        buffers = run(ops, text, state).buffers
        return buffers[RESIDUAL] + buffers[UPDATE]

    states: list[list[Tensor]] = []
    with torch.no_grad():
        inputs: Sequence[Tensor | None] = [None] * len(texts)
        for ops in (layout.entry, *layout.layers):
            bound = [bind_measured(op) for op in ops]
            inputs = [forward(bound, *each) for each in zip(texts, inputs, strict=True)]
            states.append(inputs)
            products.clear()

    costs: Costs = defaultdict(lambda: dict.fromkeys((format.name for format in formats), 0.0))
    with torch.enable_grad():
        exit, head = bind(layout.exit), [bind_measured(op) for op in layout.head]
        gradients, generator = list[Tensor](), torch.Generator().manual_seed(0)
        for text, state in zip(texts, states.pop(), strict=True):
            stream = run(exit, text, state.requires_grad_())
            normed = stream.buffers[NORMED]
            pulls = [_pull(stream, head, rows, generator) for rows in normed.split(_LOGIT_ROWS)]
            gradients += torch.autograd.grad(normed, state, torch.cat(pulls))
        del head
        for ops in reversed(layout.layers):
            products.clear()
            bound = [bind_measured(op) for op in ops]
            for index, state in enumerate(states.pop()):
                output = forward(bound, texts[index], state.requires_grad_())
                (gradients[index],) = torch.autograd.grad(output, state, gradients[index])
            for product in products:
                _add_costs(costs, product, formats, sum(map(len, texts)))
    return dict(costs)


def _saving_copies() -> AbstractContextManager[None]:
    """Ops overwrite their buffers, so what a gradient needs of those is kept as a copy."""

    def save(tensor: Tensor) -> Tensor:
        return tensor.detach().clone() if tensor.requires_grad else tensor

    return torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor)


def _pull(
    stream: LayerPass, head: Sequence[Bound], hidden: Tensor, draws: torch.Generator
) -> Tensor:
    """The gradient, at the head's input, of the loss on tokens that the model itself draws."""
    hidden = hidden.detach().requires_grad_()
    with _saving_copies():
        logits = stream.logits(head, hidden)
    running = logits.detach().softmax(-1).cumsum(-1)
    passed = torch.rand(len(logits), 1, generator=draws) * running[:, -1:]
    drawn = torch.searchsorted(running, passed).flatten()
    return torch.autograd.grad(functional.cross_entropy(logits, drawn, reduction="sum"), hidden)[0]


def _measured(op: Op, weights: CheckpointWeights, products: list[_Product]) -> BoundOp | None:
    """The op with products that gather their curvature; None if it has none that is rounded."""

    def load(matrix: Matrix) -> list[_Product]:
        loaded = [weights.matrix(each).dequantize() for each in matrix.each()]
        own = [_Product(matrix, v, torch.zeros_like(v[::_ROW_STEP].contiguous())) for v in loaded]
        products.extend(own)
        return own

    matrices = [constant for constant in op.constants if isinstance(constant, Matrix)]
    if (
        isinstance(op.what, LinearProblem)
        and op.what.groups == 1
        and not matrices[0].transposed_groups
    ):
        (product,), vector = load(matrices[0]), op.constants[1]
        bias = weights.vector(vector) if isinstance(vector, Vector) else None
        return lambda x, out: out.copy_(product(x, bias))
    if not isinstance(op.what, ExpertsProblem):
        return None
    problem, pairs = op.what, list(zip(*map(load, matrices), strict=True))
    vectors = [weights.vector(each) for each in op.constants if isinstance(each, Vector)]
    first, second = (by_expert(each, problem.experts) for each in vectors or (None, None))

    def experts(x: Tensor, expert_ids: Tensor, shares: Tensor, out: Tensor) -> None:
        total = torch.zeros_like(x)
        for expert, (gate_up, down) in enumerate(pairs):
            tokens, places = (expert_ids == expert).nonzero(as_tuple=True)
            hidden = activated(problem.activation, gate_up(x[tokens], first[expert]))
            result = down(hidden, second[expert]) * shares[tokens, places].unsqueeze(1)
            total = total.index_add(0, tokens, result)
        out.copy_(total)

    return experts


def _add_costs(costs: Costs, product: _Product, formats: Sequence[Format], tokens: int) -> None:
    matrix, values = product.matrix, product.values[::_ROW_STEP]
    heights = torch.tensor([piece.height for piece in matrix.pieces])
    owners = torch.repeat_interleave(heights)[::_ROW_STEP]
    for format in formats:
        if matrix.columns % format.block_size:
            continue
        errors = (quantize(values, format).dequantize() - values).square_()
        by_row = (errors * product.curvature).sum(1) * (_ROW_STEP / 2 / tokens)
        for index, piece in enumerate(matrix.pieces):
            costs[piece.module][format.name] += float(by_row[owners == index].sum())
