"""A torch device that is not the CPU, and is stricter than any GPU.

Its tensors say that they are on `meta`, and keep their values on the host out of torch's sight.
It refuses mixed devices, float64, allocations at its limit and work outside its context; fills new
memory with NaN; counts the times that the host would wait; and records graphs as a GPU does.

    gpu = StrictDevice()
    Backend(..., context=gpu.context, replay=gpu.replay)   # with Device(torch_device=TORCH_DEVICE)

With `overlap=gpu.overlap`, a copy to pinned memory lands only when a later event is waited for,
and a pinned source that changes before then is refused.
"""

from collections import deque
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from accel.spi import Overlap, Replay, run_calls

TORCH_DEVICE = "meta"

aten = torch.ops.aten
_COPIES = (aten._to_copy.default, aten.copy_.default)
_UNINITIALIZED = (aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Refused(RuntimeError):
    """Something that fails on a real GPU, or on some of them."""


class DeviceTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device="meta"
        )
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise Refused(f"{op} ran outside the device's context")

    def data_ptr(self):
        """Triton compiles for the alignment that it finds here."""
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        with _disable_current_modes():
            return f"DeviceTensor({self.held})"


class _Event:
    """The device is as slow as can be: it passes an event only when the host waits."""

    def __init__(self, gpu):
        self._gpu, self._number = gpu, gpu.events
        gpu.events += 1

    def query(self):
        return self._number < self._gpu.passed

    def synchronize(self):
        gpu = self._gpu
        if not self.query():
            gpu.syncs.append("event")
            gpu.passed = self._number + 1
        with _disable_current_modes():
            while gpu.transfers and gpu.transfers[0][0] < gpu.passed:
                gpu.transfers.popleft()[1]()


class StrictDevice(TorchDispatchMode):
    """`ops` maps aten overloads that the CPU lacks to stand-ins, which receive host tensors."""

    def __init__(self, max_allocation=None, ops=()):
        super().__init__()
        self.max_allocation = max_allocation
        self.ops = dict(ops)
        #: The op behind each time that the host waited for the device.
        self.syncs = []
        self.replay = Replay(record=self._record, prompt_tokens=lambda device: 2048)
        self.replayed = 0
        self._graph = None
        self.overlap = Overlap(pinned=self._pinned, record_event=lambda device: _Event(self))
        self.events = self.passed = 0
        #: Each unfinished copy to or from pinned memory: the next event's number, and its end.
        self.transfers = deque()
        self._pinned_storages = {}

    @contextmanager
    def context(self, device=None):
        with self:
            yield

    def launch(self, kernel, *args, **kwargs):
        """Run a function of host tensors as one kernel, such as one of Triton's interpreter."""
        if not all(isinstance(tensor, DeviceTensor) for tensor in _tensors((args, kwargs))):
            raise Refused(f"{kernel} was given a tensor that is not on the device")
        with _disable_current_modes():
            self._run(kernel, *_held((args, kwargs)))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if kwargs.get("pin_memory"):
            return self._pinned(*args[0], None)
        tensors = _tensors((args, kwargs))
        if any(tensor.is_meta and not isinstance(tensor, DeviceTensor) for tensor in tensors):
            raise Refused(f"{op} was given a tensor that was made outside the device's context")
        reads_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
        target = args[0].device if op is aten.copy_.default else kwargs.get("device")
        lands = torch.device(target).type == TORCH_DEVICE if target else reads_device
        if not reads_device and not lands:
            return op(*args, **kwargs)

        if op in _COPIES and self._is_asynchronous(op, args, kwargs):
            if not lands:
                return self._start_readback(*args[:2])
            self._watch(args[op is aten.copy_.default])
        self._check(op, args, kwargs, tensors, lands)
        held_args, held_kwargs = _held((args, kwargs))
        if "device" in kwargs:
            held_kwargs["device"] = "cpu"
        if op is aten._to_copy.default:
            held_kwargs["non_blocking"] = False
        if op.is_view:
            result = op(*held_args, **held_kwargs)
        else:
            result = self._run(self.ops.get(op, op), held_args, held_kwargs)
        if op.overloadpacket in _UNINITIALIZED and result.is_floating_point():
            result.fill_(torch.nan)
        if not lands:
            return result
        given = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, DeviceTensor)}
        return tree_map_only(torch.Tensor, lambda held: self._wrap(op, held, given), result)

    def _pinned(self, size, device):
        with _disable_current_modes():
            tensor = torch.full((size,), 255, dtype=torch.uint8)  # NaN as float32
        self._pinned_storages[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    def _is_asynchronous(self, op, args, kwargs):
        on_host = (tensor for tensor in _tensors(args) if not isinstance(tensor, DeviceTensor))
        return (kwargs.get("non_blocking") or args[2:] == (True,)) and any(
            tensor.untyped_storage().data_ptr() in self._pinned_storages for tensor in on_host
        )

    def _start_readback(self, target, source):
        values = source.held.clone()
        self.transfers.append((self.events, lambda: target.copy_(values)))
        return target

    def _watch(self, source):
        values = source.clone()

        def end():
            if not torch.equal(source, values):
                raise Refused("pinned memory was overwritten while the device could be reading it")

        self.transfers.append((self.events, end))

    def _check(self, op, args, kwargs, tensors, lands):
        on_host = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
        if op in _COPIES:
            non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
            if on_host and self._graph is not None:
                raise Refused(f"{op} read or wrote host memory during a capture")
            waits = not lands or (on_host and not non_blocking)
        elif any(tensor.dim() for tensor in on_host):
            raise Refused(f"{op} mixes tensors of the device and of the host")
        elif op.overloadpacket in _INDEXING:
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            waits = _READS_VALUES & set(op.tags)
        if waits and self._graph is not None:
            raise Refused(f"{op} waited for the device during a capture")
        if waits:
            self.syncs.append(str(op))

    def _wrap(self, op, held, given):
        if id(held) in given:
            return given[id(held)]
        if held.dtype == torch.float64:
            raise Refused(f"{op} made a float64 tensor")
        size = held.untyped_storage().nbytes()
        if self.max_allocation is not None and size >= self.max_allocation:
            raise Refused(f"{op} allocated {size} bytes, and the limit is {self.max_allocation}")
        return DeviceTensor(held)

    def _run(self, kernel, args, kwargs):
        result = kernel(*args, **kwargs)
        if self._graph is not None:
            self._graph.append((kernel, args, kwargs, result))
        return result

    def _record(self, calls, device):
        """As in a GPU's graph, addresses and host values are fixed, and no host code runs again."""
        graph = self._graph = []
        try:
            run_calls(calls)
        finally:
            self._graph = None

        def replay():
            self.replayed += 1
            with _disable_current_modes():
                for kernel, args, kwargs, recorded in graph:
                    fresh = kernel(*args, **kwargs)
                    for old, new in zip(_tensors(recorded), _tensors(fresh), strict=True):
                        old.copy_(new)

        return replay


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _held(tree):
    return tree_map(lambda leaf: leaf.held if isinstance(leaf, DeviceTensor) else leaf, tree)
