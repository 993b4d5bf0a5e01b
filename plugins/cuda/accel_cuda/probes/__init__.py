"""What the CUDA backend looks at on a machine. Each probe returns JSON values."""
