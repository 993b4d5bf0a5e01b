# AMD's HIP and ROCm, which no plugin owns. docs/explain.md describes the format.
signatures:
  - code: hip-target-not-built
    source: rocBLAS, hipBLASLt, the HSA runtime and ollama
    match:
      - "<Cannot read|Could not load|Illegal seek> ... TensileLibrary"
      - <Unable to find code object for all current devices|HSA_STATUS_ERROR_INVALID_ISA>
      - <no compatible code objects found|hipBLASLt on an unsupported architecture!$>
      - "Error: ... unsupported <architecture|GPU arch> ... gfx"
    when: not in_warning
    summary: This build has no kernels for the AMD GPU's gfx target.
    check: Compare `rocminfo | grep gfx` with the targets of the build. An integrated GPU counts too.
    fix: >-
      Install or make a build for that target (PYTORCH_ROCM_ARCH, or GPU_TARGETS in llama.cpp).
      HSA_OVERRIDE_GFX_VERSION lets a card pass as a near one: 10.3.0 for RDNA2, 11.0.0 for RDNA3.
      Hide an integrated GPU with ROCR_VISIBLE_DEVICES.
    explains: [crashed, kernel-fault, hip-call-failed]
    candidates: [{code: install-incomplete, when: "matches(text, 'Tensile')"}]
  - code: hip-code-refused
    kind: symptom
    source: hipError_t
    match: &hip-status [HIP error, ROCm error, CUDA error, "Triton Error [HIP]: Code:"]
    status: [98, 209, InvalidDeviceFunction, NoBinaryForGpu, no kernel image, InvalidImage, device kernel image is invalid, SharedObjectInitFailed, shared object initialization failed]
    when: system.amd or not matches(text, '(?i)cuda')
    summary: HIP found no code that it can run on this GPU.
    candidates: [{code: hip-target-not-built, sure: amd_card}, hip-stack-fault]
    fix: AMD_LOG_LEVEL=1 shows the targets that it looked for.
    explains: [no-kernel-image]
  - code: hip-target-not-built
    kind: hint
    source: ollama
    match: amdgpu is not supported
    explains: [gpu-unused]
  - code: kfd-access-denied
    source: ROCm's thunk, rocminfo and ollama
    match:
      - "Unable to open /dev/kfd read-write: Permission denied"
      - "<open /dev/kfd: permission denied|permissions not set up properly>"
    summary: The user may not open AMD's device nodes.
    check: "`ls -l /dev/kfd /dev/dri` and `id`, where the job runs."
    fix: Join the render and video groups and log in again. In Docker, give their numbers to `--group-add`.
    explains: [hip-gpu-not-found, no-device-detected, gpu-unused]
  - code: kfd-missing
    source: ROCm's thunk, rocminfo and Docker
    match: ["/dev/kfd<:| read-write:> no such file", ROCk module is NOT loaded]
    summary: There is no /dev/kfd, as in a container that was not given it, or without the amdgpu driver.
    check: "`ls /dev/kfd`, on the host and where the job runs."
    fix: >-
      Start the container with `--device /dev/kfd --device /dev/dri`. If the host lacks it, load
      amdgpu. WSL2 has /dev/dxg in its place, and needs ROCm's build for WSL.
    explains: [hip-gpu-not-found, no-device-detected, gpu-unused]
  - code: hip-gpu-not-found
    kind: symptom
    source: torch and hipError_t
    match: [No HIP GPUs are available, no ROCm-capable device is detected, hipErrorNoDevice]
    summary: HIP sees no GPU.
    candidates:
      - {code: kfd-access-denied, when: not system.wsl}
      - {code: kfd-missing, likely: system.container or system.wsl}
      - hip-target-not-built
    fix: Run `rocminfo` where the job runs.
  - code: hip-ipc-legacy-mode
    source: the HSA runtime
    summary: HSA_ENABLE_IPC_MODE_LEGACY does not suit this card and driver, so ranks cannot share memory.
    check: "`echo $HSA_ENABLE_IPC_MODE_LEGACY` where the job runs; some images set it."
    fix: Set it to 0 on Radeon cards and with the kernel's own amdgpu, and to 1 with AMD's packaged driver.
  - code: hip-peer-access-broken
    source: RCCL
    summary: Transfers between the AMD GPUs fail, as they do behind an IOMMU or without PCIe atomics.
    check: Launch with NCCL_P2P_DISABLE=1. If that works, this is it.
    fix: Boot with `iommu=pt`, turn on Resizable BAR, and use slots that hang from the CPU.
  - code: hip-ipc-failed
    kind: symptom
    source: the HIP runtime and RCCL
    match: [Failed to create memory for IPC, IPC memory creation failed, "hipIpc<Get|Open>MemHandle failed"]
    summary: HIP could not share GPU memory between processes.
    candidates: [hip-ipc-legacy-mode, hip-peer-access-broken]
    fix: AMD_LOG_LEVEL=1 shows the call that fails.
    explains: [nccl-cuda-error, hip-call-failed]
  - code: hip-stack-fault
    source: the HSA runtime and amdgpu
    summary: ROCm, the amdgpu driver and its firmware do not work together on this card.
    check: "`sudo dmesg | grep amdgpu` shows page faults and resets."
    fix: Move to a kernel, firmware and ROCm release that AMD lists together for the card.
  - code: hip-call-failed
    kind: symptom
    source: the HSA runtime
    match: [Memory access fault by GPU, HW Exception by GPU node, HSA_STATUS_ERROR, Memory critical error by agent, "rocdevice.cpp ... Aborting with error"]
    summary: Work on the AMD GPU failed.
    candidates:
      - hip-stack-fault
      - {code: hip-target-not-built, likely: gfx_overridden}
      - kernel-bug
    fix: Unset HSA_OVERRIDE_GFX_VERSION if the build has the card's own target.
  - code: hip-call-failed
    kind: symptom
    source: hipError_t
    match: [HIP error, HIP_ERROR_, ROCm error]
    status: [InvalidValue, invalid argument, IllegalState, the operation cannot be performed, unspecified launch failure, HIPBLAS_STATUS, CUBLAS_STATUS]
    candidates:
      - {code: hip-atomics-missing, when: &state "matches(after, 'IllegalState|present state')", likely: *state}
      - hip-stack-fault
      - hip-target-not-built
      - kernel-bug
  - code: hip-call-failed
    kind: symptom
    source: amdgpu, in the kernel's log
    match: ["amdgpu: [<gfxhub|gfxhub0|mmhub>] ... page fault", "ring {} timeout, signaled", "amdgpu: GPU reset begin", "MES failed to respond"]
    candidates: [hip-stack-fault, gpu-job-timed-out, kernel-bug]
  - code: hip-atomics-missing
    source: the HIP runtime and amdkfd
    match: [Pcie atomics not enabled, PCI rejects atomics]
    summary: The card's slot, or a virtual machine, does not pass the PCIe atomics that ROCm needs.
    check: "`sudo lspci -vv` shows AtomicOpsCap without 64bit+ on a bridge above the card."
    fix: Move the card to a slot that hangs from the CPU, or upgrade ROCm.
    explains: [hip-gpu-not-found]
  - code: library-missing
    source: the dynamic loader
    match: "{library}: cannot open shared object"
    when: matches(library, 'lib(amdhip|hip|roc|rccl|MIOpen|hsa|amd_)') and not in_warning
    advice: Install the build for your ROCm release, and put /opt/rocm/lib on the library path.
    candidates: [library-version-mismatch]

clues:
  gfx_overridden: "HSA_OVERRIDE_GFX_VERSION<=|:>{:int}."
  amd_card: [Radeon, AMD Instinct, "ROCm devices: ... gfx", gpu_type=gfx]
