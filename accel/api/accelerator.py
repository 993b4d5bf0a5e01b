"""One device with its kernels, for a program that brings its own model and scheduler."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.lowbit import convert
from accel.lowbit.formats import resolve_alias
from accel.options import build
from accel.registry.devices import discover
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import AUTO, Settings
from accel.spi import Backend, BoundOp, Finding, Format, InputError, LaunchError, Problem, Weight
from accel.spi.findings import log_finding
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch


class Accelerator:
    """Making one chooses the device and validates its environment, as a launch does.

    The arguments mean what the flags of the same names mean. `on_finding` receives each finding
    once; by default they go to the `accel` logger.
    """

    def __init__(
        self,
        device: str = AUTO,
        *,
        threads: int | None = None,
        strict: bool = False,
        skip_checks: bool = False,
        kernel: str | Iterable[str] = (),
        disable_plugin: str | Iterable[str] = (),
        registry: Registry | None = None,
        on_finding: Callable[[Finding], None] = log_finding,
    ) -> None:
        self._options: dict[str, Any] = {
            "threads": threads,
            "strict": strict,
            "skip_checks": skip_checks,
            "kernel": kernel,
            "disable_plugin": disable_plugin,
        }
        settings = build(Settings, {"device": str(device), **self._options})
        self._registry = registry or load_registry(settings.disable_plugin)
        launch = Launch(device=settings.device)
        self._preflight = check_launch(self._registry, launch, skip_checks=settings.skip_checks)
        choice = self._preflight.choice
        threads = settings.threads or choice.device.threads
        self.device = replace(choice.device, threads=threads, beside_torch=True)
        self.formats = self._registry.formats
        #: As a tensor reports it, with its index.
        with self.context():
            self.torch_device = torch.empty(0, device=self.device.torch_device).device
        #: Everything found so far. It grows as kernels are chosen.
        self.findings: list[Finding] = []
        self._on_finding = on_finding
        self._picker = KernelPicker(
            self._registry,
            self.device,
            strict=settings.strict,
            forced=settings.forced_kernels,
            eager=True,
        )
        self._others: dict[torch.device, Accelerator] = {}
        self.report(*self._preflight.findings)

    @property
    def kernels(self) -> dict[str, str]:
        """The kernel of each op that has been bound."""
        return self._picker.names()

    @property
    def backend(self) -> Backend:
        return self._preflight.choice.backend

    def context(self) -> AbstractContextManager[object]:
        """Makes this the current device. Bound ops are called inside it."""
        return self.backend.context(self.device)

    def bind(self, problem: Problem, *constants: Any) -> BoundOp:
        """The best kernel that passes its self-test, itself: calling it adds no layer of ours.

        The problem's docstring, in `accel.spi`, lists the constants and the op's arguments.
        """
        with torch.no_grad(), self.context():
            is_new = problem not in self._picker.choices
            op = self._picker.bind(problem, *constants)
        if is_new:
            self.report(*self._picker.findings())
        return op

    def has_kernel_for(self, problem: Problem) -> bool:
        """Whether a plugin's kernel that may be chosen accepts the problem."""
        forced = self._picker.forced.get(problem.op)
        return any(
            forced in (None, kernel.name)
            and not (kernel.cache or kernel.refusals(problem, self.device))
            for kernel in self._registry.ranked_kernels(self.device.backend, problem.op)
        )

    def compute_dtype(self, wanted: torch.dtype) -> torch.dtype:
        """`wanted` if the device computes in it, or else the dtype that takes its place."""
        for name in (dtype_name(wanted), "float16", *self.device.dtypes):
            if name in self.device.dtypes:
                break
        dtype: torch.dtype = getattr(torch, name)
        return dtype

    def format(self, low_bit: str) -> Format:
        name, notes = resolve_alias(low_bit.strip().lower())
        self.report(*notes)
        return self._registry.format(name)

    def report(self, *findings: Finding) -> None:
        for finding in findings:
            if finding not in self.findings:
                self.findings.append(finding)
                self._on_finding(finding)

    def on(self, torch_device: torch.device) -> Accelerator:
        """Itself, or its like on the device that a model has been moved to."""
        if _same(torch_device, self.torch_device):
            return self
        if torch_device not in self._others:
            self._others[torch_device] = Accelerator(
                self._label_of(torch_device),
                registry=self._registry,
                on_finding=self._on_finding,
                **{**self._options, "kernel": ()},
            )
        return self._others[torch_device]

    def _label_of(self, torch_device: torch.device) -> str:
        backends = self._registry.ranked_backends()
        # A backend that has the device type's name is that type's own.
        for backend in sorted(backends, key=lambda each: each.name != torch_device.type):
            for device in discover(backend, self._preflight.facts).devices:
                if _same(torch.device(device.torch_device), torch_device):
                    return device.label
        message = f"No backend has the torch device {torch_device}."
        raise LaunchError(Finding.error("device-absent", message, "Run `accel devices`."))

    def __deepcopy__(self, memo: object) -> Accelerator:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.device.label, self._options)


def _reopen(label: str, options: dict[str, Any]) -> Accelerator:
    return Accelerator(label, **options)


def _same(first: torch.device, second: torch.device) -> bool:
    return first.type == second.type and (first.index or 0) == (second.index or 0)


def accelerator_for(device: str | torch.device | Accelerator) -> Accelerator:
    return device if isinstance(device, Accelerator) else Accelerator(str(device))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def quantize(matrix: Tensor, low_bit: str = "sym_int4") -> Weight:
    """A `[rows, columns]` matrix in a portable format, which holds the same values everywhere."""
    if matrix.dim() != 2 or not matrix.is_floating_point() or not matrix.numel():
        raise invalid_argument(
            f"Cannot quantize a {dtype_name(matrix.dtype)} tensor of shape {list(matrix.shape)}.",
            "Give a floating-point matrix of [out_features, in_features].",
        )
    name, notes = resolve_alias(low_bit.strip().lower())
    for note in notes:
        log_finding(note)
    return convert.quantize(matrix.detach().cpu(), load_registry().format(name))


def invalid_argument(message: str, fix: str) -> InputError:
    return InputError(Finding.error("argument-invalid", message, fix))
