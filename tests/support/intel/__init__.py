"""Intel's real software with no Intel GPU, as `scripts/install_intel_stack.py` unpacks it.

| module        | what it runs                                                      |
|---------------|-------------------------------------------------------------------|
| `stack`       | the child processes that see this software                        |
| `old_triton`  | Intel's Triton, which makes SPIR-V for a named card               |
| `compiler`    | the graphics compiler, which makes that card's machine code of it |
| `cpu_runtime` | the OpenCL CPU runtime, which executes the SPIR-V                 |
| `onednn`      | oneDNN's weight-only matmul                                       |
"""
