"""Plugins made on the spot, as an outsider would write them."""

from types import ModuleType

from accel.registry.plugins import Registry
from accel.spi import Backend, Device, Discovery, hookimpl
from accel.spi.hooks import API_VERSION

GIB = 2**30


def plugin(version=API_VERSION, **records):
    """A plugin module: `plugin(kernels=[...])` implements `accel_kernels`."""
    module = ModuleType("plugin")
    module.ACCEL_API_VERSION = version
    for kind, offered in records.items():
        setattr(module, f"accel_{kind}", hookimpl(_returning(offered)))
    return module


def _returning(value):
    return lambda: value


def toy_device(name="toy", **fields):
    defaults = {"torch_device": "cpu", "total_memory": 8 * GIB, "free_memory": 8 * GIB}
    return Device(backend=name, name=f"a {name}", **{**defaults, **fields})


def toy_backend(name="toy", devices=None, findings=(), **fields):
    """A backend on host memory with no kernels of its own."""
    devices = (toy_device(name),) if devices is None else tuple(devices)
    return Backend(name=name, discover=lambda facts: Discovery(devices, tuple(findings)), **fields)


def registry_of(*modules, **records):
    registry = Registry()
    for index, module in enumerate((*modules, plugin(**records))):
        registry.add_plugin(f"plugin{index}", _returning(module))
    return registry
