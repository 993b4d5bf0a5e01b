# The error enumerations of CUDA, NVML, cuBLAS, cuDNN, ptxas and NCCL. A member that is not here
# names no cause, and is quoted as an unknown error. docs/explain.md describes the format.
signatures:
  - code: cuda-error-804
    kind: symptom
    source: cudaError_t and CUresult
    # As torch, ggml, NCCL, Triton, CuPy and ollama lead up to a status.
    match: &status
      - <CUDA error|CUDA_ERROR_|CUDA driver error|CUDART error|Cuda failure|CUDA runtime error>
      - "<Triton Error [CUDA]|initialize CUDA|already set an error? Error>"
      - <cuInit err|cuInit failed|cuda driver library init failure|cudart init failure>
    status: [804, CompatNotSupportedOnDevice]
    summary: CUDA did not start (error 804), because its libcuda is newer than the kernel's driver.
    candidates:
      - {code: forward-compat-804, sure: system.container}
      - {code: driver-library-mismatch, likely: "launch.engine in ['ollama', 'llama.cpp']"}
    fix: Run `nvidia-smi` on the host.
    explains: &no-gpu [gpu-not-found, driver-not-found, no-device-detected, attention-kernel-unavailable, bitsandbytes-without-gpu, nccl-cuda-error, cuda-init-failed]
  - code: cuda-error-803
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [803, SystemDriverMismatch]
    summary: CUDA did not start (error 803), because its libcuda does not go with the kernel's driver.
    candidates:
      - {code: compat-lib-shadows-driver-803, sure: system.container}
      - {code: driver-library-mismatch, likely: "launch.engine in ['ollama', 'llama.cpp']"}
    fix: Run `nvidia-smi` on the host.
    explains: *no-gpu
  - {code: cuda-error-804, kind: symptom, source: cudaGetErrorString, match: forward compatibility was attempted}
  - {code: cuda-error-803, kind: symptom, source: cudaGetErrorString, match: system has unsupported display driver}
  - {code: fabric-manager-802, source: cudaError_t and CUresult, match: *status, status: [802]}
  - {code: libcuda-stub-loaded, source: cudaError_t and CUresult, match: *status, status: [34, StubLibrary]}
  - {code: driver-too-old, source: cudaError_t and CUresult, match: *status, status: [36, 222, CallRequiresNewerDriver, UnsupportedPtxVersion]}
  - {code: mps-unreachable, source: cudaError_t and CUresult, match: *status, status: [805, 806, 807, MpsConnectionFailed, MpsRpcFailure, MpsServerNotReady, MPS server is not ready]}
  - {code: gpu-memory-in-use, source: cudaError_t and CUresult, match: *status, status: [46, 216, DevicesUnavailable, DeviceUnavailable, DeviceAlreadyInUse, exclusive-thread device], candidates: [driver-state-broken, vgpu-feature-missing]}
  - {code: too-few-devices, source: cudaError_t and CUresult, match: *status, status: [101, invalid device ordinal], when: "not in_warning", candidates: [engine-bug]}
  - {code: driver-insufficient, kind: symptom, source: cudaError_t and CUresult, match: *status, status: [35]}
  - {code: device-out-of-memory, kind: symptom, source: cudaError_t and CUresult, match: *status, status: [2, out of memory]}
  - code: gpu-hardware-fault
    source: cudaError_t and CUresult
    match: *status
    status: [214, 220, 226, ECCUncorrectable, uncorrectable, NvlinkUncorrectable, Contained, Invalid access of peer GPU memory]
    candidates: [{code: kernel-bug, when: "matches(after, '(?i)226|contained|peer')"}]
  - code: vgpu-feature-missing
    source: cudaError_t and CUresult
    match: *status
    status: [102, DeviceNotLicensed, device doesn't have valid Grid license]
    summary: The GPU is virtual, and lacks a licence or a feature such as virtual memory management.
    check: "`nvidia-smi -q | grep -iE 'virtualization|licen'`."
    fix: >-
      License it, and turn on unified memory in its profile. Meanwhile unset expandable_segments,
      set NCCL_CUMEM_ENABLE=0, or build llama.cpp with GGML_CUDA_NO_VMM.
  - code: cuda-feature-unsupported
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [801, NotSupported, operation not supported]
    summary: The driver does not offer something that the engine asked of it.
    candidates: [vgpu-feature-missing, driver-too-old, {code: p2p-unsupported, when: launch.has_peers}]
    fix: The frame or the call above the error shows what was asked.
  - code: no-kernel-image
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [98, 209, 500, InvalidDeviceFunction, named symbol not found]
    when: not system.amd and not matches(text, 'already')
  - code: kernel-image-refused
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [200, 218, 221, 300, InvalidKernelImage, InvalidImage, device kernel image is invalid, InvalidPtx, a PTX JIT compilation failed, JitCompilerNotFound, PTX JIT compiler library not found]
    when: not system.amd
    summary: The driver refused a kernel's code.
    candidates: [driver-too-old, {code: gpu-arch-too-old-for-wheel, when: "not cuda.used[0].capability >= [7, 5]"}]
    fix: Compare the CUDA version that `nvidia-smi` shows with the build's.
  - code: container-toolkit-old
    source: the NVIDIA Container Toolkit's release notes
    match: "Error 500: named symbol not found"
    summary: The container runtime does not pass on a library that this driver needs, as under WSL2 with driver 555 or later.
    check: "`nvidia-ctk --version` is below 1.14.4."
    fix: Upgrade Docker Desktop to 4.31, or the NVIDIA Container Toolkit to 1.14.4, or later.
    explains: *no-gpu
    candidates: [driver-state-broken]
  - code: kernel-fault
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [700, 714, 715, 716, 717, 718, 719, IllegalAddress, IllegalInstruction, misaligned address, hardware stack error, InvalidPc, invalid program counter, LaunchFail, invalid configuration, too many resources requested]
  - code: kernel-fault
    kind: symptom
    source: extensions that print cudaGetErrorString after words of their own
    match: [invalid configuration argument, too many resources requested for launch]
    when: not in_warning and not matches(before, '(?i)cuda|hip|rocm')
  - code: gpu-job-timed-out
    source: cudaError_t and CUresult
    match: *status
    status: [702, LaunchTimeout, the launch timed out]
    candidates: [kernel-bug]
    fix: Use smaller batches, or a GPU with no display. On Windows, raise TdrDelay.
  - code: graph-capture-failed
    source: cudaError_t and CUresult
    match: *status
    status: [900, 901, StreamCapture, operation not permitted when stream is capturing]
    when: not matches(after, '(?i)invalidated')
    summary: The model runs an operation that cannot be recorded in a CUDA graph.
    check: Launch without graphs. If that works, this is it.
    fix: Turn graphs off, and report the model to the engine's authors.
    fix_for: {vllm: Launch with `--enforce-eager`., sglang: Launch with `--disable-cuda-graph`.}
    candidates: [engine-bug]
  - code: cuda-init-failed
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [3, 304, 999, InitializationError, NotInitialized, OS call failed, unknown error]
    when: not running and not tensors_loaded
    candidates:
      - {code: driver-state-broken, likely: "matches(after, '(?i)999|unknown')"}
      - {code: fork-after-device-init, when: launch.uses_torch != false}

  - code: gpu-permission-denied
    source: nvmlReturn_t
    match: &nvml [Failed to initialize NVML, NVMLError_, nvml error]
    status: [NoPermission, Insufficient Permissions]
    when: not in_warning
    summary: The user may not open the NVIDIA driver's device nodes, or may not query a MIG parent.
    fix: Join the group that `ls -l /dev/nvidiactl` shows. Under SELinux, add `--security-opt label=disable`.
    explains: *no-gpu
  - {code: driver-missing, source: nvmlReturn_t, match: *nvml, status: [DriverNotLoaded], when: not in_warning}
  - {code: gpu-lost, source: nvmlReturn_t, match: *nvml, status: [GpuIsLost, ResetRequired, GPU requires restart]}
  - {code: driver-too-old, source: nvmlReturn_t, match: *nvml, status: [FunctionNotFound], when: not in_warning}
  - {code: too-few-devices, source: nvmlReturn_t, match: *nvml, status: [InvalidArgument], when: not in_warning, candidates: [engine-bug]}

  - code: math-library-failed
    kind: symptom
    source: cublasStatus_t and cudnnStatus_t
    match: [CUBLAS_STATUS_, CUDNN_STATUS_]
    status: [NOT_INITIALIZED, INTERNAL_ERROR, EXECUTION_FAILED, NOT_SUPPORTED, INVALID_VALUE, ARCH_MISMATCH, SUBLIBRARY]
    when: not system.amd and not in_warning
    summary: cuBLAS or cuDNN failed.
    candidates:
      - {code: cuda-library-mismatch, likely: "matches(after, '^(INVALID|SUBLIB)')"}
      - {code: activations-do-not-fit, likely: "matches(after, '^NOT_INIT')"}
      - {code: bf16-unsupported, when: "matches(after, '16BF')", likely: "matches(after, '^NOT_SUP')", sure: "cuda.used[0].capability < [8, 0]"}
      - {code: gpu-arch-too-old-for-wheel, when: "matches(after, '^ARCH')", sure: "true"}
      - {code: kernel-bug, likely: "matches(after, '^EXEC')"}
      - {code: index-out-of-range, when: "matches(after, '^EXEC|^NOT_INIT')"}
    fix: They also report faults of earlier kernels, which CUDA_LAUNCH_BLOCKING=1 brings out.

  - code: nvcc-too-old-for-gpu
    source: ptxas and NVRTC
    match: ["Unsupported .version {:version}; current version is", "invalid value for --gpu-architecture"]
  - code: kernel-needs-more-shared-memory
    source: ptxas
    match: uses too much shared data
    explains: [extension-build-failed]
  - code: kernel-lacks-this-gpu
    source: ptxas, FlashAttention, xFormers, FlashInfer and vLLM
    match:
      - not supported on .target sm_
      - <No compiled cutlass_scaled_mm|No compiled nvfp4|No supported CUDA architectures found>
    when: not in_warning
    candidates: [gpu-arch-too-old-for-kernel, nvcc-too-old-for-gpu]
  - code: nccl-version-mismatch
    source: NCCL's initialisation
    match: Mismatched NCCL version detected
    summary: The ranks run different versions of NCCL.
    check: With NCCL_DEBUG=VERSION, each node prints its own.
    fix: Use one image, or one environment, on every node.
    explains: [nccl-invalid-usage, nccl-internal-error]
  - code: driver-too-old
    source: NCCL's initialisation
    match: "CUDA Driver version found is {:int}. Minimum requirement is"
  - code: nccl-network-plugin-missing
    source: NCCL's network selection
    match: ["Error: network {name} not found", Failed to initialize any NET plugin]
    when: not matches(before, 'INFO')
    summary: NCCL cannot start the network that NCCL_NET or a plugin asks for.
    fix: Unset NCCL_NET and NCCL_NET_PLUGIN, or give the container that plugin and its devices.
    explains: [nccl-invalid-usage, nccl-internal-error]
  - code: nccl-internal-error
    kind: symptom
    source: NCCL and torch, on ncclInternalError
    match: [ncclInternalError, "NCCL error: internal error", please report this issue to the NCCL developers, "Message truncated : received"]
    summary: One of NCCL's own checks failed.
    candidates: [nccl-wrong-interface, nccl-ifname-matches-nothing, nccl-version-mismatch]
    relays: true
    fix: Run it again with NCCL_DEBUG=WARN, which prints the reason.

  - code: cuda-call-failed
    kind: symptom
    source: cudaError_t and CUresult
    match: *status
    status: [1, 400, 600, 999, InvalidValue, invalid argument, invalid resource handle, device not ready, unknown error]
    when: not system.amd and (running or tensors_loaded or not matches(after, '(?i)999|unknown'))
    summary: A CUDA call failed with a status that says little.
    candidates:
      - {code: activations-do-not-fit, likely: "matches(text, 'driver') or matches(after, 'unknown')"}
      - kernel-bug
      - driver-state-broken
    relays: true
    fix: With expandable segments, and under WSL2, a full card gives these in the place of "out of memory".
  - code: nvml-query-failed
    kind: symptom
    source: nvmlReturn_t
    match: *nvml
    status: [NotSupported, Unknown]
    when: not in_warning and matches(text, 'NVMLError')
    summary: The driver could not answer a question about the card.
    candidates: [driver-too-old, driver-state-broken, vgpu-feature-missing]
    fix: WSL2, and cards that share the host's memory, lack some of NVML's queries.
  - code: ptx-build-failed
    kind: symptom
    source: Triton, by its messages and frames
    match: [ptxas failed with error code, Internal Triton PTX codegen error, "PassManager::run failed", ", in <make_cubin|make_ptx|make_llir>", "next_module = compile_ir(", is not a recognized processor for this target]
    summary: Triton could not compile a kernel for this GPU.
    candidates:
      - {code: gpu-arch-too-old-for-kernel, when: "not cuda.used[0].capability >= [8, 0]"}
      - {code: nvcc-too-old-for-gpu, likely: "cuda.used[0].capability >= [10, 0] or matches(before, 'sm_1')"}
      - kernel-bug
    relays: true
    fix: ptxas's own message, if it was kept, names the feature or the target.
