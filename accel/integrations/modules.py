"""torch modules over a low-bit matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from accel.api.accelerator import Accelerator, accelerator_for, invalid_argument
from accel.integrations.matrix import LowBitMatrix
from accel.settings import AUTO
from accel.spi import Weight


class LowBitModule(nn.Module):
    """Its state dict holds the format's portable parts, such as `codes` and `scales`."""

    def __init__(self, weight: LowBitMatrix) -> None:
        super().__init__()
        self.weight = weight

    def extra_repr(self) -> str:
        return f"{list(self.weight.shape)}, {self.weight.format.name}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `to`, `cuda`, `half` and the like all come through here; a probe shows where they lead.
        moved = fn(torch.empty(0, dtype=self.weight.dtype, device=self.weight.device))
        self.weight.move(moved.device, moved.dtype)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, part in self.weight.portable().parts.items():
            destination[prefix + name] = part

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        missing, errors = rest[2], rest[4]
        parts = {}
        own = self.weight.portable().parts
        for name, part in own.items():
            given = state_dict.pop(prefix + name, None)
            # A table has as many rows as the quantizer happened to need.
            first = 1 if name in self.weight.format.tables else 0
            if given is None:
                missing.append(prefix + name)
            elif (given.dtype, given.shape[first:]) != (part.dtype, part.shape[first:]):
                errors.append(
                    f"{prefix}{name} is {given.dtype} {list(given.shape)}, and "
                    f"{self.weight.format.name} here needs {part.dtype} {list(part.shape)}."
                )
            else:
                parts[name] = given
        if len(parts) == len(own):
            self.weight.load(parts)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class LowBitLinear(LowBitModule):
    """Like `torch.nn.Linear`, over what `accel.quantize` returns. Its weight is not trained.

    `dtype` is that of the inputs; others work too, at the cost of a conversion.
    """

    def __init__(
        self,
        weight: Weight | LowBitMatrix,
        bias: Tensor | None = None,
        device: str | torch.device | Accelerator = AUTO,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if bias is not None and bias.shape != weight.shape[:1]:
            message = f"The bias is {list(bias.shape)}, and the weight {list(weight.shape)}."
            raise invalid_argument(message, "Give one value for each row of the weight.")
        if isinstance(weight, Weight):
            weight = LowBitMatrix(weight, accelerator_for(device), dtype)
        super().__init__(weight)
        self.out_features, self.in_features = weight.shape
        if bias is not None and not isinstance(bias, nn.Parameter):
            bias = nn.Parameter(bias.to(weight.device), requires_grad=False)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        out = self.weight.multiply(x)
        return out if self.bias is None else out + self.bias.to(out.dtype)


class LowBitEmbedding(LowBitModule):
    """Like `torch.nn.Embedding`, for one that is tied to a converted head."""

    def __init__(self, weight: LowBitMatrix, padding_idx: int | None) -> None:
        super().__init__(weight)
        self.num_embeddings, self.embedding_dim = weight.shape
        self.padding_idx = padding_idx

    def forward(self, token_ids: Tensor) -> Tensor:
        return self.weight.look_up(token_ids)
