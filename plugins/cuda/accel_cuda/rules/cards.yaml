# Whether torch's build and the launch's settings suit the cards.
rules:
  - code: torch-built-for-rocm
    summary: The installed torch is for AMD's cards, which the cuda backend does not drive.
    source: torch/version.py
    stage: hardware
    severity: error
    when: torch.hip and not (nvidia.pci_cards or nvidia.nodes or cuda.installed)
    message: >-
      torch {torch.version} is built for ROCm, which drives AMD's cards. Accel's cuda backend is
      for NVIDIA's.
    evidence: {found: torch.version, hip: torch.hip, file: torch.path}
    fix:
      - Keep this torch.
      - when: packages['accel-rocm']
        text: Pass `--device rocm`.
      - when: not packages['accel-rocm']
        text: >-
          AMD's cards need a plugin, such as examples/accel-rocm in Accel's source, and then
          `--device rocm`. Without one, pass `--device cpu`.
    hides: [torch-build-lacks-accelerator, container-without-gpu, driver-missing]

  - code: torch-build-lacks-accelerator
    summary: The installed torch was built without CUDA.
    source: torch/version.py
    stage: runtime
    severity: error
    when: torch.version and not torch.cuda
    message: torch {torch.version} was built {'for ROCm, and ' if torch.hip else ''}without CUDA.
    evidence: {found: torch.version, needed: "'a +cu build'", file: torch.path}
    fix: &install-torch
      - when: torch.hip
        text: To keep it for AMD's cards, do the following in another virtual environment.
      - when: cuda_wheel
        text: >-
          Run `{python.executable} -m pip install --force-reinstall {cuda_wheel.requirement}
          --index-url {cuda_wheel.index}`.
      - when: not cuda_wheel
        text: >-
          No current build of torch covers both these cards and this driver. Upgrade the driver, or
          hide the oldest card with CUDA_VISIBLE_DEVICES.

  - code: gpu-arch-too-old-for-wheel
    summary: The installed torch has no code for a card this old.
    source: the list of architectures in torch's own library
    stage: runtime
    severity: warning
    error_when: &is-needed not cuda.usable or item in cuda.used
    for_each: cuda.cards
    when: item.coverage == 'too-old'
    message: &no-code >-
      torch {torch.version} has no code for the {item.name} (compute capability
      {item.capability_text}).
    evidence: &card-and-build {found: item.capability_text, needed: cuda.architectures}
    fix: *install-torch
    hides: [torch-cuda-init-failed]

  - code: gpu-arch-too-new-for-wheel
    summary: The installed torch has no code for a card this new.
    source: the list of architectures in torch's own library
    stage: runtime
    severity: warning
    error_when: *is-needed
    for_each: cuda.cards
    when: item.coverage == 'too-new'
    message: *no-code
    evidence: *card-and-build
    fix: *install-torch
    hides: [torch-cuda-init-failed]

  - code: gpu-arch-needs-ptx
    summary: torch reaches the card only through PTX, which the driver compiles at each first use.
    source: the list of architectures in torch's own library
    stage: runtime
    severity: warning
    for_each: cuda.cards
    when: item.coverage == 'ptx'
    message: >-
      torch {torch.version} has only PTX for the {item.name} (compute capability
      {item.capability_text}), so the first run will spend minutes compiling.
    evidence: *card-and-build
    fix: *install-torch

  - code: gpu-arch-unchecked
    summary: It could not be read which cards the installed torch has code for.
    source: the list of architectures in torch's own library
    stage: runtime
    severity: skipped
    when: torch.cuda and cuda.cards and not cuda.architectures
    message: It is not known which cards torch {torch.version} has code for.
    evidence: {file: torch.path}
    fix: Ask it with `{python.executable} -c 'import torch; print(torch.cuda.get_arch_list())'`.

  - code: torch-cuda-init-failed
    summary: The driver starts, yet torch cannot start CUDA.
    source: a real torch.cuda.init(), in a child process
    # A launch does not run this probe and so chooses the card, which discovery must do as well.
    stage: settings
    severity: error
    when: torch_cuda.error and version(libcuda.cuda)[0] >= version(torch.cuda)[0] and cuda.cards
    message: The driver starts, but torch fails with {torch_cuda.error}
    evidence: {found: torch_cuda.error}
    fix:
      - when: env.LD_LIBRARY_PATH
        text: CUDA libraries in LD_LIBRARY_PATH come before torch's own, so try without it.
      - Give that message to `accel explain -`.

  - code: bf16-unsupported
    summary: Another engine is asked for bfloat16 on a card that lacks it.
    source: native bfloat16 begins with compute capability 8.0
    stage: settings
    severity: warning
    # Plain torch emulates it, and SGLang moves to float16.
    error_when: launch.engine in ['vllm', 'deepspeed', 'mii', 'tgi']
    for_each: cuda.used
    when: launch.engine != 'accel' and launch.dtype == 'bfloat16' and item.capability < [8, 0]
    message: >-
      bfloat16 needs compute capability 8.0, and the {item.name} has {item.capability_text}.
    evidence: {found: item.capability_text, needed: "'8.0'"}
    fix: Launch with `--dtype float16`.

  - code: fp8-unsupported
    summary: fp8 is asked for on a card that cannot compute in it. Most engines then only store it.
    source: Triton compiles e4m3 from compute capability 8.9
    stage: settings
    severity: info
    # SGLang 0.4.10 has no weight-only fp8, and 0.5.3 has.
    error_when: launch.engine == 'sglang' and not version(packages.sglang) >= [0, 5]
    for_each: cuda.used
    when: matches(launch.low_bit, '^fp8') and item.capability < [8, 9]
    message: >-
      Computing in fp8 needs compute capability 8.9, and the {item.name} has
      {item.capability_text}.
    evidence: {found: item.capability_text, needed: "'8.9'"}
    fix:
      - when: launch.engine == 'sglang'
        text: From 0.5.3, SGLang widens dense fp8 weights as it goes. Otherwise avoid fp8.
      - when: launch.engine != 'sglang'
        text: Accel and vLLM store the weights in fp8 and compute in 16 bits, which works.

  - code: gpu-arch-too-old-for-kernel
    summary: The card is older than FlashAttention-2 and DeepSpeed's inference kernels require.
    source: the READMEs of FlashAttention and DeepSpeed-MII
    stage: settings
    severity: warning
    error_when: launch.engine == 'mii'
    for_each: cuda.used
    when: launch.uses_torch and item.capability < [8, 0]
    message: >-
      The {item.name} has compute capability {item.capability_text}, and kernels such as
      FlashAttention-2 and DeepSpeed-MII's need 8.0. No CUDA toolkit changes that.
    evidence: {found: item.capability_text, needed: "'8.0'"}
    fix:
      - when: launch.engine == 'accel'
        text: Accel needs none of them, and runs here in float16 with kernels that the card has.
      - when: launch.engine == 'mii'
        text: Use a card of 8.0 or later, or `accel serve`, which runs here in float16.
      - when: launch.engine not in ['accel', 'mii']
        text: >-
          Turn those kernels off if {launch.engine} lets you (DeepSpeed-MII does not), or use
          `accel serve`, which runs here in float16.

  - code: cuda-visible-devices-uuid
    summary: CUDA_VISIBLE_DEVICES holds UUIDs, which CUDA accepts but vLLM reads as integers.
    source: device_id_to_physical_device_id in vLLM's platforms/interface.py
    stage: settings
    severity: warning
    when: launch.engine == 'vllm' and matches(env.CUDA_VISIBLE_DEVICES, '(GPU|MIG)-')
    versions: {packages.vllm or '0': "<=0.20.1"}
    message: >-
      CUDA accepts the UUIDs in CUDA_VISIBLE_DEVICES, but vLLM up to 0.20.1 may read them as
      integers and stop.
    evidence: {variable: "'CUDA_VISIBLE_DEVICES'", found: env.CUDA_VISIBLE_DEVICES}
    fix: Give the indices that `nvidia-smi -L` shows, or upgrade vLLM.

  - code: gpu-memory-in-use
    summary: Other processes hold more than half of a card that the launch will use.
    source: nvmlDeviceGetMemoryInfo
    stage: settings
    severity: warning
    for_each: cuda.used
    when: item.free_memory * 2 < item.total_memory
    message: >-
      Card {item.index} ({item.name}) has only {size(item.free_memory)} free of
      {size(item.total_memory)}.
    evidence: {found: size(item.free_memory), total: size(item.total_memory)}
    fix: See who holds it with `nvidia-smi`, or choose another card with CUDA_VISIBLE_DEVICES.

  - code: cuda-launch-blocking
    summary: A debugging variable makes every kernel launch wait.
    source: CUDA C++ Programming Guide, on environment variables
    stage: settings
    severity: warning
    when: env.CUDA_LAUNCH_BLOCKING == '1'
    message: CUDA_LAUNCH_BLOCKING is 1, so the host waits for every kernel, which is slow.
    evidence: {variable: "'CUDA_LAUNCH_BLOCKING'", found: env.CUDA_LAUNCH_BLOCKING}
    fix: Unless you are debugging, run `unset CUDA_LAUNCH_BLOCKING`.

variables:
  - library: CUDA
    source: CUDA C++ Programming Guide, on environment variables
    stage: settings
    severity: warning
    values:
      - {name: CUDA_DEVICE_ORDER, choices: [FASTEST_FIRST, PCI_BUS_ID]}
