import pytest
import torch
import transformers

from accel.models.families import describe
from accel.models.layout import ModelLayout
from accel.models.precision import choose_precision
from tests.models import real_sizes
from tests.plugins import toy_device


@pytest.mark.parametrize(
    "config, billions",
    [
        (real_sizes.MISTRAL_7B, 7.24),
        (real_sizes.LLAMA_2_13B, 13.0),
        (real_sizes.FALCON_40B, 41.3),
        (real_sizes.DEEPSEEK_V3, 671),
    ],
)
def test_planned_bytes_match_the_parameter_count(config, billions):
    spec = describe(config)
    layout = ModelLayout(spec, choose_precision(spec.stored_dtype, "auto", None, toy_device()))
    assert layout.weight_bytes / 2 == pytest.approx(billions * 1e9, rel=0.002)

    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config)
        )
    expected = sum(parameter.numel() for parameter in model.parameters() if parameter.dim() > 1)
    assert sum(matrix.parameters for matrix in layout.matrices()) == expected
