"""All that a plugin needs. Importing it does not import torch."""

from accel.spi.backends import Backend, Replay
from accel.spi.collectives import CollectivePlan, Rank, Setting
from accel.spi.devices import DTYPE_BYTES, Device, Discovery
from accel.spi.findings import AccelError, Finding, InputError, LaunchError, Severity
from accel.spi.hooks import hookimpl
from accel.spi.kernels import Kernel, Reason, lazy
from accel.spi.problems import (
    FP8_CACHE,
    ActivationProblem,
    AttentionProblem,
    EmbeddingProblem,
    ExpertsProblem,
    GatherProblem,
    LinearProblem,
    NormProblem,
    PagedProblem,
    Problem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
)
from accel.spi.steps import NO_SLOT, Batch, BoundOp, Call, Sampling, run_calls
from accel.spi.text import choices_text, exception_text, size_text
from accel.spi.validation import (
    DEVICE_STAGES,
    EVERY_BACKEND,
    Checks,
    Derived,
    Facts,
    Probe,
    ProbeFailed,
    Stage,
    rule_findings,
    version_tuple,
)
from accel.spi.weights import Format, Weight

__all__ = [
    "DEVICE_STAGES",
    "DTYPE_BYTES",
    "EVERY_BACKEND",
    "FP8_CACHE",
    "NO_SLOT",
    "AccelError",
    "ActivationProblem",
    "AttentionProblem",
    "Backend",
    "Batch",
    "BoundOp",
    "Call",
    "Checks",
    "CollectivePlan",
    "Derived",
    "Device",
    "Discovery",
    "EmbeddingProblem",
    "ExpertsProblem",
    "Facts",
    "Finding",
    "Format",
    "GatherProblem",
    "InputError",
    "Kernel",
    "LaunchError",
    "LinearProblem",
    "NormProblem",
    "PagedProblem",
    "Probe",
    "ProbeFailed",
    "Problem",
    "Rank",
    "Reason",
    "Replay",
    "RotaryProblem",
    "RouteProblem",
    "SampleProblem",
    "Sampling",
    "Setting",
    "Severity",
    "Stage",
    "Weight",
    "choices_text",
    "exception_text",
    "hookimpl",
    "lazy",
    "rule_findings",
    "run_calls",
    "size_text",
    "version_tuple",
]
