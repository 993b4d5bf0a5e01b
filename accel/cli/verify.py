"""`accel verify`."""

from __future__ import annotations

from dataclasses import asdict

import typer

from accel.cli.flags import JsonFlag
from accel.cli.options import ModelArgument, VerifySettings, with_options
from accel.cli.output import print_findings, print_json, printable
from accel.cli.stages import stage_bar
from accel.conversion.options import Comparison
from accel.spi import AccelError
from accel.spi.text import size_text


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    settings: VerifySettings,
    how: Comparison,
    as_json: JsonFlag = False,
) -> None:
    """Measure the distance from the float32 model, and find the first kernel that drifts.

    Example: accel verify HuggingFaceTB/SmolLM2-360M-Instruct --low-bit sym_int4
    """
    from accel.conversion.verify import verify

    with stage_bar() as progress:
        result = verify(settings, how, progress=progress)
    print_findings(result.findings)
    if as_json:
        print_json({k: v for k, v in asdict(result).items() if k != "findings"}, result.findings)
    else:
        weights = f"{size_text(result.weight_bytes)} of {result.format} weights"
        print(printable(f"{result.device} | {weights} | {result.tokens} tokens"))
        print(f"KL from float32  {result.kl:.4g}")
        print(f"same top token   {result.top_token_agreement:.1%}")
        print(
            f"perplexity       {result.perplexity:.3f} (float32: {result.reference_perplexity:.3f})"
        )
        drift = f"{result.drift.op} drifts in {result.drift.place}" if result.drift else "no drift"
        print(f"kernels          {drift}")
    if result.drift:
        raise typer.Exit(AccelError.exit_status)
