"""Fills a transformers model: matrices go to their kernels, and the rest stays torch's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered
from accel.checkpoints.naming import first_expert
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.slicing import cut
from accel.checkpoints.source import ModelSource
from accel.lowbit.convert import require_finite
from accel.lowbit.formats import DENSE_FORMATS
from accel.models.decoder import Progress
from accel.models.foreign.experts import join_members, member_rows, row_order
from accel.models.foreign.layout import ForeignLayout, KernelWeight
from accel.models.foreign.stand_ins import put, stand_in
from accel.models.foreign.tensors import CheckpointTensors
from accel.models.parts import Matrix, Op
from accel.models.weights import DummyWeights
from accel.registry.kernels import KernelPicker
from accel.spi import BoundOp, ExpertsProblem, Finding, LinearProblem, Problem, Weight

Stored = Tensor | Weight | Reordered


class _Bound:
    """A parameter in its kernels: what a stand-in holds."""

    def __init__(self, weight: KernelWeight, dtype: torch.dtype, device: str) -> None:
        self._weight, self._dtype, self._device = weight, dtype, device
        #: One for each matrix of a stack.
        self.products: list[BoundOp] = []
        self.lookup: BoundOp
        self.experts: BoundOp

    def multiply(self, x: Tensor, expert: int | None, transposed: bool) -> Tensor:
        weight = self._weight
        if transposed != weight.transposed or not self.products:
            values = self.expanded() if expert is None else self.expanded()[expert]
            return x @ (values if transposed else values.T).to(x.dtype)
        flat = x.to(self._dtype).reshape(-1, weight.columns).contiguous()
        out = flat.new_empty(flat.shape[0], weight.rows)
        self.products[expert or 0](flat, out)
        return out.view(*x.shape[:-1], weight.rows).to(x.dtype)

    def look_up(self, token_ids: Tensor) -> Tensor:
        if not self._weight.looked_up:
            return self.expanded()[token_ids]
        flat = token_ids.reshape(-1).int().contiguous()
        out = flat.new_empty(flat.shape[0], self._weight.columns, dtype=self._dtype)
        self.lookup(flat, out)
        return out.view(*token_ids.shape, self._weight.columns)

    def expanded(self) -> Tensor:
        """For a use that the survey did not meet: right, and slow."""
        weight = self._weight
        if weight.looked_up:
            return self.look_up(torch.arange(weight.rows, device=self._device))
        identity = torch.eye(weight.columns, dtype=self._dtype, device=self._device)
        each = [self.multiply(identity, e, weight.transposed) for e in range(len(self.products))]
        values = torch.stack(each) if weight.experts else each[0]
        return values if weight.transposed else values.mT

    def run_experts(self, x: Tensor, expert_ids: Tensor, weights: Tensor) -> Tensor:
        flat = x.to(self._dtype).contiguous()
        out = torch.empty_like(flat)
        self.experts(flat, expert_ids.int().contiguous(), weights.float().contiguous(), out)
        return out.to(x.dtype)


class Filler:
    """Converts and binds one tensor at a time, so the full-precision model is never in memory."""

    def __init__(
        self, model: Any, layout: ForeignLayout, picker: KernelPicker, progress: Progress | None
    ) -> None:
        self._model, self._picker, self._progress = model, picker, progress
        self._survey, self._formats = layout.survey, layout.precision.formats
        self._dtype = getattr(torch, layout.precision.activations)
        self._device = picker.device.torch_device
        stacks = (each for pair in self._survey.experts for each in (pair.gate_up, pair.down))
        self._weights = {each.names[0]: each for each in (*self._survey.weights, *stacks)}
        #: The matrix of each module, and the ops that take it.
        self._matrices = {matrix.pieces[0].module: matrix for matrix in layout.matrices()}
        self._ops: dict[Matrix, list[Op]] = {}
        for op in layout.ops:
            for matrix in (each for each in op.constants if isinstance(each, Matrix)):
                self._ops.setdefault(matrix, []).append(op)
        self._bound: dict[Matrix, _Bound] = {}
        #: One stack of experts waits here for the other.
        self._waiting: dict[Any, list[Weight]] = {}
        self._loaded_bytes = 0
        self._total_bytes = sum(matrix.bytes for matrix in self._ops)

        tied: dict[Tensor, list[str]] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            if not name.startswith(self._survey.unread):
                tied.setdefault(tensor, []).append(name)
        #: Every tensor to fill, and its names, under the first.
        self._empty = {names[0]: (tensor, names) for tensor, names in tied.items()}

    def from_checkpoint(self, source: ModelSource) -> list[Finding]:
        checkpoint = source.checkpoint(self._formats)
        assert isinstance(checkpoint, SafetensorsCheckpoint)
        quantized = dict(self._quantized_modules(checkpoint))
        stacks = dict(self._quantized_stacks(checkpoint))
        ours = {**quantized, **stacks}
        wanted = [names for first, (_, names) in self._empty.items() if first not in ours]
        passed = *self._survey.unread, *(f"{module}." for module in ours.values())
        tensors = CheckpointTensors(self._model, checkpoint, wanted, passed)
        for name, module in stacks.items():
            self._bind(self._weights[name], list(self._experts(checkpoint, name, module)))
        for name, module in quantized.items():
            weight = self._weights.get(name)
            rows, columns = (weight.rows, weight.columns) if weight else self._empty[name][0].shape
            stored = checkpoint.matrix(module, rows, columns)
            if weight:
                self._bind(weight, [stored])
            else:
                wide = cut(stored, [range(rows)], range(columns), DENSE_FORMATS["float32"], name)
                self._keep(name, wide.dequantize())
        for name, tensor in tensors:
            if weight := self._weights.get(name):
                tensor = tensor.mT if weight.transposed else tensor
                self._bind(weight, list(tensor) if weight.experts else [tensor])
            else:
                self._keep(name, tensor)
        self._move_buffers()
        return tensors.findings()

    def with_dummies(self) -> None:
        noise = torch.Generator().manual_seed(0)
        for name, (like, _) in self._empty.items():
            if weight := self._weights.get(name):
                one = DummyWeights().matrix(replace(self._matrices[weight.module], experts=0))
                self._bind(weight, [one] * (weight.experts or 1))
            elif like.is_meta and like.dim() > 1:
                self._keep(name, torch.randn(like.shape, generator=noise) / like[0].numel() ** 0.5)
            elif like.is_meta:
                self._keep(name, torch.full(like.shape, float("bias" not in name)))
        self._move_buffers()

    def _quantized_modules(self, checkpoint: SafetensorsCheckpoint) -> Iterator[tuple[str, str]]:
        """Those of a checkpoint that `save_low_bit` wrote, in which names are the model's own."""
        for first, (_, names) in self._empty.items():
            modules = (name.removesuffix(".weight") for name in names if name.endswith(".weight"))
            if module := next(filter(checkpoint.stored, modules), None):
                yield first, module

    def _quantized_stacks(self, checkpoint: SafetensorsCheckpoint) -> Iterator[tuple[str, str]]:
        """The same for stacks of experts, each with the module that holds it."""
        for name, weight in self._weights.items():
            if weight.experts and checkpoint.stored(first_expert(name)):
                yield name, name.rpartition(".")[0]

    def _experts(
        self, checkpoint: SafetensorsCheckpoint, name: str, module: str
    ) -> Iterator[Weight]:
        weight = self._weights[name]
        members = member_rows(self._model.get_submodule(module), name, weight.rows)
        for expert in range(weight.experts):
            stored = [
                checkpoint.matrix(f"{module}.{expert}.{member}", len(rows), weight.columns)
                for member, rows in members.items()
            ]
            yield join_members(name, stored, row_order(members))

    def _keep(self, name: str, values: Tensor) -> None:
        like, names = self._empty[name]
        model, dtype = self._model, like.dtype
        wide = [*(model._keep_in_fp32_modules_strict or ())]
        wide += model._keep_in_fp32_modules or () if dtype == torch.float16 else ()
        if like.is_floating_point() and any(re.search(pattern, name) for pattern in wide):
            dtype = torch.float32
        if like.is_meta and like.is_floating_point():
            require_finite(values, name)
        put(model, names, values.to(self._device, dtype, copy=True))

    def _bind(self, weight: KernelWeight, stored: Sequence[Stored]) -> None:
        matrix, (like, names) = self._matrices[weight.module], self._empty[weight.names[0]]
        whole = [range(weight.rows)], range(weight.columns)
        converted = [cut(each, *whole, matrix.format, names[0]) for each in stored]
        bound = self._bound[matrix] = _Bound(weight, self._dtype, self._device)
        put(self._model, names, stand_in(bound, like, self._device))
        for problem, constants, *_ in self._ops[matrix]:
            assert isinstance(problem, Problem)
            if isinstance(problem, LinearProblem):
                bound.products = [self._picker.bind(problem, each, None) for each in converted]
            elif not isinstance(problem, ExpertsProblem):
                bound.lookup = self._picker.bind(problem, converted[0])
            else:
                self._waiting[matrix] = converted
                if all(each in self._waiting for each in constants):
                    op = self._picker.bind(problem, *map(self._waiting.pop, constants))
                    for each in constants:
                        assert isinstance(each, Matrix)
                        self._bound[each].experts = op
        self._loaded_bytes += matrix.bytes
        if self._progress:
            self._progress(self._loaded_bytes, self._total_bytes)

    def _move_buffers(self) -> None:
        for name, buffer in list(self._model.named_buffers(remove_duplicate=False)):
            put(self._model, [name], buffer.to(self._device))
        # transformers takes a model's device from its first parameter, which may be a tower's.
        for name, like in list(self._model.named_parameters(remove_duplicate=False)):
            if name.startswith(self._survey.unread):
                blank = torch.zeros((), dtype=like.dtype, device=self._device)
                put(self._model, [name], blank.expand(like.shape))
