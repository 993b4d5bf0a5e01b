"""What every op defines, and the seeded inputs from which its cases are made."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from accel.lowbit.convert import quantize
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS, FORMATS
from accel.spi import Format, Problem, Weight

#: The largest error in a row, over the row's length: a few roundings in each dtype.
TOLERANCES: Mapping[str, float] = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
#: The same where activations may be rounded to 8 bits, which alone costs about 0.006.
LOW_BIT_TOLERANCE = 2e-2

#: The variant of an op that has no format and no feature.
PLAIN = "plain"
#: Weight rows and groups that a load-time check keeps.
SMALL_ROWS = 128
SMALL_GROUPS = 3
#: Added to logits. Its exponential overflows float32, and it is exact in every dtype.
LARGE_LOGIT = 128.0
#: The hidden size of the GPU check's problems.
MODEL_WIDTH = 4096
#: Ends in part of a tile, yet keeps rows aligned as a model's are.
MODEL_ROWS = 1040
#: Cached tokens before a step: enough for several blocks and a ragged last one.
_LONGEST_PAST = 70

Formats = Mapping[str, Format]
#: A bound op's arguments, in order, under the names of the op's contract.
Arguments = dict[str, Any]
#: Each variant's name with its problems, the smallest first.
Variants = Iterator[tuple[str, list[Any]]]
#: Query lengths, of which 0 is a padding sequence, and the tokens before each.
StepShape = tuple[Sequence[int], Sequence[int] | None]

#: Steps at the lengths of real contexts.
DECODE_STEP: StepShape = ((1, 1, 0, 1), (3000, 0, 0, 333))
MIXED_STEP: StepShape = ((1, 300, 2, 45), (1500, 0, 31, 200))

#: More columns than a 15-bit index reaches, and more rows than a 16-bit one does.
WIDE, TALL = 2**15 + 512, 2**16 + 512
#: Qwen3-Next's.
MANY_EXPERTS = 512
#: A decode step and a prompt's chunk, at the end of long contexts.
LONG_DECODE: StepShape = ((1, 1), (9000, 40))
LONG_PROMPT: StepShape = ((19, 1), (9000, 1100))
#: Matrix-vector and matrix-matrix code are mostly apart.
ONE_TOKEN: StepShape = ((1,), None)
SOME_TOKENS: StepShape = ((40,), None)
#: A matrix with more rows than this repeats that many in a random order, to spare the quantizer.
_DISTINCT_ROWS = 2048

P = TypeVar("P", bound=Problem)


@dataclass(frozen=True)
class Case:
    """One use of an op, on the host."""

    constants: tuple[Any, ...]
    arguments: Arguments
    #: The arguments that the op writes, each with its tolerance. The rest must stay as they are.
    outputs: dict[str, float]


class Large(NamedTuple):
    """A step or a problem past the limits that a kernel may have without knowing."""

    #: As a report says it, such as "a long context".
    name: str
    problem: Problem
    step: StepShape


class OpDefinition(ABC, Generic[P]):
    """How an op's kernels are tested: at load, by the conformance kit and by the GPU check."""

    #: It binds a `Weight`, so each format is one of its variants.
    has_weights: ClassVar[bool] = False
    #: Its first argument holds floats, and so may hold NaN.
    takes_floats: ClassVar[bool] = True
    #: Its first output holds column numbers of its first argument.
    chooses_columns: ClassVar[bool] = False
    #: What a token's input is multiplied by, to overflow a naive square or exponential.
    large_input: ClassVar[float] = 1
    #: Variants whose work the engine does itself where no kernel takes them.
    optional_variants: ClassVar[Sequence[str]] = ()
    #: The steps on which the GPU check runs `model_sized`.
    model_steps: ClassVar[Sequence[StepShape]] = (((1,), None), MIXED_STEP)

    @abstractmethod
    def case(self, problem: P, seeded: Seeded) -> Case:
        """Inputs for one call, and the tolerance of each output."""

    @abstractmethod
    def variants(self, dtype: str, formats: Formats) -> Variants:
        """What the conformance kit asks: every format and feature, each over a few shapes.

        The shapes include round ones, which nearly any kernel takes, and ragged ones, which a
        kernel may refuse but must not get wrong.
        """

    @abstractmethod
    def model_sized(self, dtype: str) -> Iterator[P]:
        """What the GPU check asks: problems at the sizes of real models."""

    def large(self, problem: P) -> Iterator[Large]:
        """What the conformance kit asks next: one of `variants`, enlarged in one way at a time.

        The kit itself adds many tokens, many sequences and high block numbers.
        """
        return iter(())

    def smaller(self, problem: P) -> P:
        """The form of a problem on which the load-time self-test runs."""
        return problem

    def is_recorded(self, problem: P) -> bool:
        """Whether it is in the part of a step that is recorded for replay."""
        return True

    def works_in_place(self, problem: P) -> bool:
        """Whether the contract lets `out` be the first argument."""
        return False

    def make_extreme(self, problem: P, arguments: Arguments) -> None:
        """Make the first token's input all zeros, and the second's as large as a model's gets."""
        inputs = next(iter(arguments.values()))
        inputs[0] = 0
        inputs[1] = inputs[1].float() * self.large_input

    def as_reference(self, name: str, actual: Tensor, expected: Tensor) -> Tensor:
        """An output, with the reference's choice wherever the contract leaves a kernel one."""
        return actual


class Seeded:
    """The random parts of one case."""

    def __init__(
        self,
        problem: Problem,
        query_lens: Sequence[int],
        seed: int,
        formats: Mapping[str, Format],
        past_lens: Sequence[int] | None,
        weights: list[Weight],
    ) -> None:
        """`weights` are those made so far for the problem. They are used again, and added to."""
        self._weights, self._unused = weights, weights[::-1]
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype: torch.dtype = getattr(torch, problem.dtype)
        self.tolerance = TOLERANCES[problem.dtype]
        self.formats = formats
        self.query_lens = query_lens
        #: The caller has left the past lengths open.
        self.any_past = not past_lens
        self.past_lens = past_lens or [self.random.randrange(_LONGEST_PAST) for _ in query_lens]
        self.tokens = sum(max(1, length) for length in query_lens)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def activations(self, *shape: int) -> Tensor:
        return self.normal(self.tokens, *shape).to(self.dtype)

    def blank(self, *shape: int) -> Tensor:
        """An output full of NaN, so that a cell which is read or left unwritten shows."""
        return torch.full((self.tokens, *shape), torch.nan, dtype=self.dtype)

    def weight(self, format: str, rows: int, columns: int) -> Weight:
        if self._unused:
            return self._unused.pop()
        self._weights.append(self._new_weight(format, rows, columns))
        return self._weights[-1]

    def _new_weight(self, format: str, rows: int, columns: int) -> Weight:
        distinct = min(rows, _DISTINCT_ROWS)
        weight = quantize(self.normal(distinct, columns) / columns**0.5, self.formats[format])
        if rows > distinct:
            return weight.take_rows(torch.randint(distinct, (rows,), generator=self.generator))
        if weight.format.tables:
            # Shards and reordered heads leave a table's rows in no order.
            return weight.take_rows(torch.randperm(rows, generator=self.generator))
        return weight


def long_contexts(problem: Problem) -> Iterator[Large]:
    yield Large("a decode step with a long context", problem, LONG_DECODE)
    yield Large("a prompt with a long context", problem, LONG_PROMPT)


def wide_rows(problem: Problem) -> Iterator[Large]:
    yield Large("wide rows", problem, ((3,), None))


def both_products(name: str, problem: Problem) -> Iterator[Large]:
    yield Large(f"{name} and one token", problem, ONE_TOKEN)
    yield Large(f"{name} and several tokens", problem, SOME_TOKENS)


def int32(values: Sequence[Any]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def whole_blocks(width: int, format: Format) -> int:
    return -(-width // format.block_size) * format.block_size


def changed(problems: list[Any], **changes: Any) -> list[Any]:
    return [replace(problem, **changes) for problem in problems]


def shortened(size: int, limit: int) -> int:
    """A size below twice the limit, with the same remainder."""
    return min(size, limit + size % limit)


def model_formats(dtype: str) -> list[str]:
    """The dtype's own dense format, and every built-in low-bit one."""
    return [DENSE_FORMATS[dtype].name, *(name for name in FORMATS if name not in DENSE_DTYPES)]
