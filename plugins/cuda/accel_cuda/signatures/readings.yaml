# What a failing line's own words say of NVIDIA's stack. docs/explain.md describes the format.
words:
  nvidia: nvidia|cuda|nvml|nvrm
  generation: |-
    capabilit|compute cap|sm ?\d{2,3}|compute \d|cc ?[<>]|ampere|hopper|turing|volta|pascal|ada\b|blackwell|(gpu|cuda|device) arch|gpu is too|[ah]100|flash ?attention ?3|fa3
  unknown_arch: unknown cuda arch
  half_intrinsic: identifier +(h(fma|add|mul|sub)|dp4a|nv bfloat)|atomic add.*half
  newest: sm ?1[012]\d|capability\W+1[012]\b|blackwell|rtx 50\d0|compute 1[02]\d
  device_code: device code|kernel image|no (compiled )?kernels?\b|compiled for|compile time|cubin
  no_kernel: no kernel found
  toolkit: nvcc|cuda (home|path|toolkit|root|compiler)|cudatoolkit|ptxas|cuobjdump|cicc|(cuda|cublas|cusparse|curand|nvrtc)[\w ]*\.h\b
  undefined_value: not defined for
  system_header: /(mathcalls|type traits|std function|stl \w+|floatn[\w ]*|\w+intrin)(\.h)?[(:]|stl100\d|host config
  cuda_version: cuda (version|runtime version|[<>]=|\d+\.\d)|version of cuda
  cuda_library: (lib)?(cudnn|cublas|cudart|cusparse|cufft|curand|cusolver|nvrtc|nvjitlink|cupti|nvshmem)|libnccl|libbitsandbytes cuda|cuda setup
  symbol_version: symbol
  kernel_module: modprobe|kernel module|nvidia\.ko|dkms|secure boot|/dev/nvidia
  no_gpu: |-
    no (\w+ ){0,3}(gpus?|accelerators?|devices?|platform)\b|(gpu|cuda|accelerator)s? (device )?(is |was |are )?(not (available|found|detected)|required|unavailable)|need a gpu|0 active drivers
    |(not|unable to|not able to|failed to) (use|find|detect) (\w+ ){0,2}(gpu|cuda|accelerator)|device string must not|unspecified platform
  p2p: p2p|peer (access|to peer|mapping)|custom all ?reduce|cuda ipc
  nccl: nccl
  nccl_socket: net/socket|socket ?(start|poll|try|progress|connect|accept|recv)|bootstrap|ifname
  infiniband: ibv|verbs|net/ib|infiniband|mlx5|rdma|roce\b|ib hca|gid index
  fabric: nvls|multicast|nv ?switch|fabric ?manager
  capture: (during|while|stream is) captur|graph capture|capture (cuda )?graph
  hardware: ecc\b|xid|nvlink error|row remap
  status: init failure|nvidia driver
  uvm: nvidia uvm|suspend
  locked: ibv .*(allocate memory|returned -?12)|mlock|memlock|ulimit -l
  handle: device handle|fallen off
  virtual_memory: cu mem (address reserve|create|map|set access)|vmm\b|vgpu|grid license
  nvml_init: nvml ?init|initialize nvml|gpu access blocked
  allocator_nvml: nvml success == r\b
  driver_call: '(symbol|find|function)\W+(nvml|cu) [a-z]|libnvidia ml\.so[.\d]*: undefined'
  bf16: bf16|bfloat16|type fp16
  fp8: fp8|float8|e4m3

readings:
  names:
    - {code: memlock-too-low, says: locked}
    - {code: gpu-lost, says: handle}
    - {code: gpu-hardware-fault, says: hardware}
    - {code: driver-state-broken, says: uvm}
    - {code: driver-library-mismatch, says: driver nvidia version differs}
    - {code: driver-missing, says: kernel_module}
    - {code: driver-too-old, says: driver nvidia outdated|exhausted -memory}
    - {code: driver-too-old, says: driver_call}
    - {code: activations-do-not-fit, says: allocator_nvml}
    - {code: nvcc-gcc-mismatch, says: system_header}
    - {code: gpu-arch-too-old-for-kernel, says: half_intrinsic}
    - {code: nvcc-too-old-for-gpu, says: unknown_arch}
    - {code: cuda-toolkit-missing, says: toolkit missing|unavailable}
    - {code: nvcc-gcc-mismatch, says: toolkit compiler unsupported|exceeds -generation}
    - {code: nvcc-torch-mismatch, says: toolkit|cuda_version version differs named_package}
    - {code: nvcc-too-old-for-gpu, says: toolkit|cuda_version outdated -driver}
    - {code: cuda-library-mismatch, says: cuda_library missing|unloadable|differs|built_for|symbol_version -status}
    - {code: gpu-arch-too-new-for-wheel, says: newest unsupported|device_code|unknown -needs}
    - {code: gpu-arch-too-old-for-wheel, says: generation outdated|unsupported, when: launch.uses_torch == false}
    - {code: gpu-arch-too-old-for-wheel, says: generation device_code, when: "cuda.used[0].capability < [8, 0]"}
    - {code: fp8-unsupported, says: fp8 generation needs|unsupported}
    - {code: bf16-unsupported, says: bf16 gpu|generation unsupported|needs}
    - {code: gpu-arch-too-old-for-kernel, says: generation needs|outdated|unsupported -device_code}
    - {code: kernel-lacks-this-gpu, says: generation device_code|missing}
    - {code: kernel-lacks-this-gpu, says: source_file family unsupported}
    - {code: attention-kernel-missing, says: flash_attn install|missing -version -built_for}
    - {code: nccl-nvls-unavailable, says: fabric}
    - {code: nccl-infiniband-misconfigured, says: infiniband}
    - {code: p2p-unsupported, says: p2p nccl -memory, when: "not system.amd"}
    - {code: vgpu-feature-missing, says: virtual_memory unsupported}
  suggests:
    - {code: container-without-gpu, says: no_gpu, when: system.container and not system.amd}
    - {code: torch-build-lacks-accelerator, says: no_gpu, when: launch.uses_torch != false}
    - {code: container-without-gpu, says: no_gpu}
    - {code: driver-missing, says: no_gpu, when: not system.amd}
    - {code: driver-library-mismatch, says: nvml_init -denied}
    - {code: driver-missing, says: driver nvidia missing|unloadable|unavailable}
    - {code: p2p-unsupported, says: p2p -memory, when: not system.amd}
    - {code: graph-capture-failed, says: capture -memory}
    - {code: bf16-unsupported, says: bf16 unsupported}
    - {code: cuda-library-mismatch, says: cuda_version differs|built_for}
    - {code: gpu-arch-too-old-for-wheel, says: generation outdated|device_code}
    - {code: nvcc-too-old-for-gpu, says: toolkit unknown|invalid|undefined_value}
    - {code: nccl-wrong-interface, says: nccl_socket}
    - {code: bf16-unsupported, says: no_kernel}
    - {code: cuda-toolkit-missing, says: jit_op, when: "not system.amd"}
  hints:
    - {code: cuda-library-mismatch, says: cuda_library}
    - {code: driver-state-broken, says: driver nvidia}
