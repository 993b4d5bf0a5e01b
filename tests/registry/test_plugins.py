import subprocess
import sys

import pytest

from accel.lowbit.formats import SYM_INT4
from accel.registry.plugins import Registry, load_registry
from accel.spi import InputError, Kernel
from tests.plugins import plugin, registry_of, toy_backend


def test_built_in_backends_come_through_entry_points():
    registry = load_registry()
    assert {"cpu", "cuda", "xpu"} <= registry.backends.keys()
    assert not registry.findings
    assert "cuda" not in load_registry(["cuda"]).backends
    with pytest.raises(InputError, match="Did you mean cuda"):
        load_registry(["cudda"])


@pytest.mark.parametrize("failure", [ImportError("libfoo.so"), SystemExit("libfoo.so")])
def test_a_plugin_that_fails_to_import_harms_no_other(failure):
    def load():
        raise failure

    registry = Registry()
    registry.add_plugin("broken", load)
    registry.add_plugin("sound", lambda: plugin(backends=[toy_backend()]))
    assert list(registry.backends) == ["toy"]
    [finding] = registry.findings
    assert finding.code == "plugin-load-failed"
    assert "broken" in finding.message and "libfoo.so" in finding.message


KERNEL = Kernel(name="fast", op="norm", backend="toy", bind=print)


@pytest.mark.parametrize(
    "records, cause",
    [
        ({"version": 99}, "is 99, and this Accel has 1"),
        ({"backends": [toy_backend()]}, "backend toy is already provided by plugin0"),
        ({"kernels": [KERNEL]}, "norm kernel fast for toy is already provided by plugin0"),
        ({"formats": [SYM_INT4]}, "format sym_int4 is already provided by accel"),
        ({"kernels": ["fast"]}, "gave a str in place of a Kernel"),
        ({"kernals": []}, "accel_kernals"),
    ],
)
def test_a_refused_plugin_registers_nothing(records, cause):
    first = plugin(backends=[toy_backend()], kernels=[KERNEL])
    registry = registry_of(first, **{"backends": [toy_backend("other")], **records})
    assert (list(registry.backends), registry.kernels) == (["toy"], [KERNEL])
    assert cause in registry.findings[0].message


def test_diagnosis_and_planning_never_import_torch(tiny_llama):
    script = f"""
import sys
import accel
from accel.cli.main import main
from accel.planning.launch import plan_launch
assert main(["devices"]) == 0
plan_launch(accel.Settings({str(tiny_llama)!r}, low_bit="sym_int4"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
