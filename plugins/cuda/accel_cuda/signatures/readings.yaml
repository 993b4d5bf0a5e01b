# What a failing line's own words say of NVIDIA's stack. docs/explain.md describes the format.
words:
  nvidia: nvidia|cuda|nvml|nvrm
  generation: |-
    capabilit|sm ?\d{2,3}|compute \d|cc ?[<>]|ampere|hopper|turing|volta|pascal|ada\b|blackwell|(gpu|cuda|device) arch|gpu is too|[ah]100|flash ?attention ?3|fa3
  newest: sm ?1[012]\d|capability\W+1[012]\b|blackwell|rtx 50\d0|compute 1[02]\d
  device_code: device code|kernel image|no (compiled )?kernels?\b|compiled for|cubin
  toolkit: nvcc|cuda (home|path|toolkit|root|compiler)|cudatoolkit|ptxas|cuobjdump|cicc|cuda runtime\.h|cuda\.h
  cuda_version: cuda (version|runtime version|[<>]=|\d+\.\d)|version of cuda
  cuda_library: (lib)?(cudnn|cublas|cudart|cusparse|cufft|curand|cusolver|nvrtc|nvjitlink|cupti|nvshmem)|libnccl
  kernel_module: modprobe|kernel module|nvidia\.ko|dkms|secure boot|/dev/nvidia
  no_gpu: |-
    no (\w+ ){0,3}(gpus?|accelerators?|devices?|platform)\b|(gpu|cuda|accelerator)s? (device )?(is |was |are )?(not (available|found|detected)|required|unavailable)|need a gpu|0 active drivers
    |(not|unable to|not able to|failed to) (use|find|detect) (\w+ ){0,2}(gpu|cuda|accelerator)|device string must not|unspecified platform
  p2p: p2p|peer (access|to peer|mapping)|custom all ?reduce|cuda ipc
  capture: (during|while|stream is) captur|graph capture|capture (cuda )?graph
  hardware: ecc\b|xid|nvlink error|row remap
  status: init failure
  locked: mlock|memlock|ulimit -l
  handle: device handle|fallen off
  bf16: bf16|bfloat16
  fp8: fp8|float8|e4m3

readings:
  names:
    - {code: memlock-too-low, says: locked}
    - {code: gpu-lost, says: handle}
    - {code: gpu-hardware-fault, says: hardware}
    - {code: driver-missing, says: kernel_module}
    - {code: driver-library-mismatch, says: driver nvidia differs}
    - {code: driver-too-old, says: driver nvidia outdated|exhausted -memory}
    - {code: cuda-toolkit-missing, says: toolkit missing|unavailable}
    - {code: nvcc-gcc-mismatch, says: toolkit compiler unsupported|exceeds -generation}
    - {code: nvcc-torch-mismatch, says: toolkit|cuda_version version differs named_package}
    - {code: nvcc-too-old-for-gpu, says: toolkit|cuda_version outdated -driver}
    - {code: cuda-library-mismatch, says: cuda_library missing|unloadable|differs|built_for -driver -status}
    - {code: gpu-arch-too-new-for-wheel, says: newest unsupported|device_code|unknown -needs}
    - {code: gpu-arch-too-old-for-wheel, says: generation outdated|unsupported, when: launch.uses_torch == false}
    - {code: fp8-unsupported, says: fp8 generation needs|unsupported}
    - {code: bf16-unsupported, says: bf16 gpu|generation unsupported|needs}
    - {code: gpu-arch-too-old-for-kernel, says: generation needs|outdated|unsupported -device_code}
    - {code: kernel-lacks-this-gpu, says: generation device_code|missing}
    - {code: kernel-lacks-this-gpu, says: source_file family unsupported}
    - {code: attention-kernel-missing, says: flash_attn install|missing -version -built_for}
  suggests:
    - {code: container-without-gpu, says: no_gpu, when: system.container and not system.amd}
    - {code: torch-build-lacks-accelerator, says: no_gpu, when: launch.uses_torch != false}
    - {code: container-without-gpu, says: no_gpu}
    - {code: driver-missing, says: no_gpu, when: not system.amd}
    - {code: driver-missing, says: driver nvidia missing|unloadable|unavailable}
    - {code: p2p-unsupported, says: p2p -memory, when: not system.amd}
    - {code: graph-capture-failed, says: capture -memory}
    - {code: bf16-unsupported, says: bf16 unsupported}
    - {code: cuda-library-mismatch, says: cuda_version differs|built_for}
    - {code: gpu-arch-too-old-for-wheel, says: generation outdated|device_code}
