"""Decides the dtypes and formats of a launch from the model, the settings and the device."""

from __future__ import annotations

from dataclasses import dataclass

from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS, SYM_INT8
from accel.models.spec import Names
from accel.settings import AUTO
from accel.spi import Device, Finding, Format, LaunchError


@dataclass(frozen=True, kw_only=True)
class Precision:
    activations: str
    cache: str
    #: The layers' matrices.
    body: Format
    #: The embedding and the output head.
    head: Format
    #: Matrices whose width does not suit a low-bit format.
    dense: Format
    findings: tuple[Finding, ...] = ()

    def format_of(self, module: str, names: Names) -> Format:
        """The format asked for a checkpoint module's matrix."""
        return self.head if module in (names.embedding, names.head) else self.body


def choose_precision(stored: str, dtype: str, low_bit: Format | None, device: Device) -> Precision:
    """`stored` is the checkpoint's dtype, and `dtype` the value of `--dtype`."""
    wanted = stored if dtype == AUTO else dtype
    findings: tuple[Finding, ...] = ()
    if wanted in device.dtypes:
        activations = cache = wanted
    elif device.dtypes == ("float32",):
        # Sixteen bits are only stored. In a cache, float16's precision beats bfloat16's range.
        activations, cache = "float32", "float16" if dtype == AUTO else wanted
    else:
        substitute = "float16" if "float16" in device.dtypes else device.dtypes[0]
        code = "bf16-unsupported" if wanted == "bfloat16" else "dtype-unsupported"
        lacks = f"{device.label} ({device.name}) does not compute in {wanted}"
        if dtype != AUTO:
            fix = f"Pass --dtype {substitute}."
            raise LaunchError(Finding.error(code, f"{lacks}.", fix, supported=device.dtypes))
        findings = (Finding.warning(code, f"{lacks}, so the model runs in {substitute}."),)
        activations = cache = wanted = substitute

    dense = DENSE_FORMATS[wanted]
    body = low_bit or dense
    # The head's errors land on the logits directly, so it never goes below 8 bits.
    head = body if body.name in DENSE_DTYPES else SYM_INT8
    return Precision(
        activations=activations, cache=cache, body=body, head=head, dense=dense, findings=findings
    )
