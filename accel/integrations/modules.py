"""torch modules over a low-bit matrix. They subclass torch's, by which PEFT knows them."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from accel.api.accelerator import Accelerator, accelerator_for, invalid_argument
from accel.integrations.matrix import LowBitMatrix
from accel.integrations.parameter import LowBitParameter, Matrices, keep_parts_in_state
from accel.settings import AUTO
from accel.spi import Weight


class LowBitModule(nn.Module):
    """It calls its matrix directly, which is quicker and lets torch.compile through."""

    _matrix: LowBitMatrix

    def __init__(self, weight: LowBitParameter) -> None:
        nn.Module.__init__(self)  # not torch's layer, which would make a dense weight
        self.register_parameter("weight", weight)  # type: ignore[arg-type]
        keep_parts_in_state(self)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name == "weight":
            if not isinstance(weight := param, LowBitParameter):
                message = "A converted layer cannot take a weight at full precision."
                raise invalid_argument(message, "Name it in modules_to_not_convert.")
            (self._matrix,) = weight.held.each
        super().register_parameter(name, param)

    def extra_repr(self) -> str:
        return f"{list(self._matrix.shape)}, {self._matrix.format.name}"


class LowBitLinear(LowBitModule, nn.Linear):
    """Like `torch.nn.Linear`, over what `accel.quantize` returns. Its weight is not trained.

    `dtype` is that of the inputs; others work too, at the cost of a conversion.
    """

    #: It took the place of a layer whose weight is `[in_features, out_features]`.
    _was_transposed = False

    def __init__(
        self,
        weight: Weight | LowBitParameter,
        bias: Tensor | None = None,
        device: str | torch.device | Accelerator = AUTO,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if bias is not None and bias.shape != weight.shape[:1]:
            message = f"The bias is {list(bias.shape)}, and the weight {list(weight.shape)}."
            raise invalid_argument(message, "Give one value for each row of the weight.")
        if isinstance(weight, Weight):
            matrix = LowBitMatrix(weight, accelerator_for(device), dtype)
            weight = LowBitParameter.over(Matrices([matrix]))
        super().__init__(weight)
        self.out_features, self.in_features = weight.shape
        if bias is not None and not isinstance(bias, nn.Parameter):
            bias = nn.Parameter(bias.to(weight.device), requires_grad=False)
        self.register_parameter("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        out, bias = self._matrix.multiply(x), self._parameters["bias"]
        return out if bias is None else out + bias.to(out.dtype)


class LowBitEmbedding(LowBitModule, nn.Embedding):
    """Like `torch.nn.Embedding`."""

    def __init__(self, weight: LowBitParameter, padding_idx: int | None) -> None:
        super().__init__(weight)
        self.num_embeddings, self.embedding_dim = weight.shape
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, None, 2.0
        self.scale_grad_by_freq = self.sparse = False

    def forward(self, token_ids: Tensor) -> Tensor:
        return self._matrix.look_up(token_ids)
