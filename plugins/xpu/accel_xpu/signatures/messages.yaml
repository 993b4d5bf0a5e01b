# Log signatures of the Intel stack. docs/explain.md describes the format.
clues:
  provider: can't create providers for name
  shm_provider: can't create providers for name shm
  integrated: ["Intel(R) <UHD|Iris(R) Xe|Iris Xe> Graphics", "Intel <UHD|Iris Xe> Graphics"]
  sycl: [SYCL devices, SYCL_CACHE_PERSISTENT, LIBXSMM_TARGET, ggml_sycl, libsycl, intel_extension_for, torch/xpu, libze_, PersistentDeviceCodeCache]
  conda: ["<miniconda3|anaconda3|miniforge3|.conda>/envs/"]
  sycl_cache: [SYCL_CACHE_PERSISTENT=1, PersistentDeviceCodeCache]
  discrete: ["Arc(TM) <A|B|Pro >", "Intel Arc <A|B|Pro >"]

signatures:
  # oneCCL and libfabric.
  - code: shm-too-small
    source: oneCCL's OFI transport, with Ray's warning about /dev/shm
    match: &no-provider
      - "fi_getinfo error: ret -61"
      - can't create providers for name
      - can't find suitable provider
      - failed to initialize ATL
    # The shm provider wants 64 MiB for each CPU, so even a few GiB can be too little.
    when: shm.bytes < 4 * GiB and (shm_provider or not provider)
    detail: >-
      It has {size(shm.bytes)} free. Under oneCCL, libfabric's shm provider declines with less
      than about 64 MiB for each CPU of the host. A missing provider gives the same error, so look
      for that if a larger /dev/shm does not cure it.
    advice: "`export FI_PROVIDER=tcp` works at once, and is slower."
    explains: [ofi-provider-unavailable, ccl-transport-failed]
  - code: shm-too-small
    kind: hint
    source: libfabric's shm provider, with FI_LOG_LEVEL=warn
    versions: ">=1.11"
    match: smr_shm_space_check
    explains: [ccl-transport-failed]
  - code: ofi-provider-unavailable
    source: oneCCL's OFI transport
    match: can't create providers for name {name}
    when: not shm_provider
    summary: libfabric cannot supply the provider that oneCCL asked for.
    detail: The provider is {name}.
    check: "`fi_info -l` does not list the provider."
    fix: >-
      Point FI_PROVIDER_PATH at the folder that holds libtcp-fi.so, and set FI_PROVIDER=tcp or unset
      it (empty is not unset). `accel doctor` lists the providers that load.
  - code: ccl-transport-failed
    kind: symptom
    source: oneCCL's OFI transport
    match: *no-provider
    summary: oneCCL got no provider from libfabric.
    candidates: [ofi-provider-unavailable, shm-too-small]
    fix: With FI_PROVIDER=shm, check `df -h /dev/shm` first.
  - code: ccl-shm-not-enabled
    source: oneCCL's OFI transport
    match: shm provider is requested through FI_PROVIDER but not requested
    summary: FI_PROVIDER=shm needs CCL_ATL_SHM=1.
    fix: Run `export CCL_ATL_SHM=1`.
    explains: [ccl-transport-failed, shm-too-small]
  - code: ccl-shm-across-hosts
    source: oneCCL's OFI transport
    match: shm provider is requested as primary provider but
    summary: FI_PROVIDER=shm needs every rank on one host.
    fix: Run `export FI_PROVIDER=tcp` on every host.
    explains: [ccl-transport-failed, shm-too-small]
  - code: env-value-invalid
    source: oneCCL's environment parser
    match:
      - "{name}: unexpected value: {value}, expected values"
      - "EXCEPTION: incorrect {name} {value}"
    when: matches(name, 'CCL_')
    summary: A variable has a value that its library rejects.
    detail: "{name} is {value}."
    fix: Give it one of the values that the message lists, or unset it. Switches take 0 or 1 only.
  - code: ccl-iface-unusable
    source: oneCCL's key-value store
    match: can't find interface ... to get host IP
    summary: >-
      oneCCL found no network interface for its rendezvous. It skips loopback unless told to use it.
    fix: Set CCL_KVS_IFACE to one that `ip -br addr` lists; on one host, `lo` will do.
    explains: [ccl-transport-failed]
  - code: ccl-dri-by-path-missing
    source: oneCCL's ze_fd_manager
    match: "opendir failed: could not open device directory"
    summary: oneCCL reads /dev/dri/by-path, which `--device /dev/dri` does not put in a container.
    check: "`ls /dev/dri/by-path` where the job runs."
    fix: Start the container with `-v /dev/dri/by-path:/dev/dri/by-path`.
    explains: [ccl-device-node-missing]
  - code: ccl-pidfd-unavailable
    kind: hint
    source: oneCCL
    versions: ">=2021.14"
    match: pidfd is not supported, fallbacks to drmfd
    summary: >-
      oneCCL may not use pidfd here. Its fallback, drmfd, hangs or fails unless every rank sees every
      GPU's device node.
    check: Start the container with `--cap-add SYS_PTRACE`. If that works, this is it.
    fix: Start the container with `--cap-add SYS_PTRACE`.
    explains: [collective-timeout, crashed, ccl-failed]
  - code: ccl-pidfd-unavailable
    source: oneCCL
    match: [pidfd_getfd failed, pidfd_open failed]
  - code: ccl-device-node-missing
    kind: symptom
    source: oneCCL's ze_fd_manager
    match: "fill_device_fds: <condition|EXCEPTION>"
    summary: oneCCL could not open a GPU's device node.
    candidates: [ccl-pidfd-unavailable, ccl-dri-by-path-missing, render-group-missing]
    fix: Compare `ls -l /dev/dri /dev/dri/by-path` inside and outside the container.
  - code: ccl-worker-affinity
    source: oneCCL's executor
    match:
      - "failed to start worker #"
      - pthread_create returns 22
      - <unexpected worker affinity length|failed to parse worker affinity>
    summary: >-
      oneCCL could not pin its worker thread, most likely to a CPU that the process may not use.
    fix: >-
      Set CCL_WORKER_AFFINITY to CPUs from `taskset -cp $$`, one for each worker of each local rank.
  - code: ccl-topology-unavailable
    kind: hint
    source: oneCCL's topology discovery
    match: failed to get PCI device
    summary: oneCCL cannot read the GPU's place on the PCI bus, as under WSL2.
    fix: >-
      With one GPU, use a version of the engine that starts no collective. For more, use Linux
      itself.
    explains: [crashed, ccl-failed]
  - code: xpu-peer-transfer-fails
    source: oneCCL and Level Zero, between cards that have only PCIe
    summary: Transfers between the cards fail, with this oneCCL, driver and PCIe layout.
    check: Run a small model on each card alone. If that works, this is it.
    fix: >-
      Set CCL_TOPO_P2P_ACCESS=0 to send the data through the host, or use pipeline stages in the
      place of tensor parallelism. An image with another oneCCL release may cure it.
  - code: ccl-ipc-failed
    kind: symptom
    source: oneCCL's calls to Level Zero
    match: ze error at zeMem<Open|Get>IpcHandle
    summary: One rank could not map another's GPU memory.
    candidates: [xpu-peer-transfer-fails, xpu-driver-fault, ccl-pidfd-unavailable]
    fix: CCL_TOPO_P2P_ACCESS=0 sends the data through the host instead.
  - code: ccl-failed
    kind: symptom
    source: oneCCL
    match:
      - "|CCL_ERROR|"
      - "Error: oneCCL:"
    summary: oneCCL failed.
    relays: true
    fix: >-
      Run it again with CCL_LOG_LEVEL=info and FI_LOG_LEVEL=warn, or run `accel doctor` with the
      launch's flags.

  # The runtime and its packages.
  - code: oneapi-setvars-shadows-pip-runtime
    source: the dynamic loader
    match:
      - "libur_loader.so{}: version LIBUR_LOADER_{:version} not found"
      - "libsycl.so{}: undefined symbol: ur"
      - "/oneapi/{}: undefined symbol: <_ZN4sycl|_ZNK4sycl|ur>"
    summary: >-
      A system oneAPI library was loaded in the place of the one that came with the pip packages.
    check: "`echo $LD_LIBRARY_PATH` has a oneAPI folder, and `pip list` has intel-sycl-rt."
    fix: >-
      Launch from a shell that has not sourced setvars.sh, with no oneAPI folder in LD_LIBRARY_PATH.
    explains: [oneapi-version-mismatch, symbol-missing]
    candidates: [oneapi-version-mismatch]
  - code: oneapi-version-mismatch
    source: the dynamic loader
    match:
      - "<libmkl_|libsycl|libsvml|libimf|libdnnl|libccl|libintlc|libpti_|libur_loader|libmpi.so.1|libmpicxx|libtbb|libumf>{}: cannot open shared object"
      - "undefined symbol: <_ZN4sycl|_ZNK4sycl|iJIT_NotifyEvent>"
      - "Error loading ... <intel-ext-pt-gpu|c10_xpu.dll|torch_xpu.dll>"
    when: not in_warning
    summary: >-
      The package needs libraries of a oneAPI release that is not installed, or not on the library
      path.
    check: Compare `pip list | grep -i intel` and /opt/intel/oneapi with the release that the package names.
    fix: >-
      Install the oneAPI release that this package names, and source its setvars.sh; or move to
      torch's own XPU build, which brings its runtime.
    explains: [library-missing, library-version-mismatch, symbol-missing]
    candidates: [{code: library-missing, when: "matches(text, 'Error loading')"}, {code: library-version-mismatch, when: "matches(text, 'iJIT')"}]
  - code: ipex-torch-mismatch
    source: intel_extension_for_pytorch
    match: needs to work with PyTorch {needed:version}..., but PyTorch {found:version}
    summary: intel-extension-for-pytorch and torch are of different releases.
    detail: It needs torch {needed}, and {found} is installed.
    check: "`pip list` shows torch and intel-extension-for-pytorch at different minor versions."
    fix: >-
      Install both at one release or, as torch has XPU support of its own, `pip uninstall
      intel-extension-for-pytorch`.
    explains: [extension-abi-mismatch, torch-build-lacks-accelerator]
  - code: ipex-torch-mismatch
    source: the dynamic loader
    match: "libintel-ext-pt-{}: undefined symbol: <_ZN3c10|_ZNK3c10|_ZN2at|_ZN5torch|_ZNK5torch>"
    when: not in_warning
  - code: level-zero-missing
    source: the Level Zero loader and the dynamic loader
    match:
      - "libze_intel_gpu.so.1: cannot open shared object"
      - "libze_loader.so<|.1>: cannot open shared object"
    summary: Level Zero's loader or GPU driver is not installed. OpenCL alone is not enough.
    check: "`ldconfig -p | grep libze` lacks the loader or libze_intel_gpu."
    fix: Run `apt-get install libze1 libze-intel-gpu1`.
    explains: [no-device-detected, library-missing]
  - code: render-group-missing
    source: open(2)
    match: ["/dev/dri/renderD{:int}: Permission denied", "Permission denied: /dev/dri/"]
    summary: The user may not open the GPU's device node.
    check: "`test -w /dev/dri/renderD128` fails for the job's user."
    fix: Run `sudo usermod -aG render,video $USER` and log in again. In Docker, use `--group-add`.
    explains: [no-device-detected]
  - code: container-without-gpu
    source: Docker
    summary: The container has no /dev/dri.
    check: "`ls /dev/dri` where the job runs."
    fix: Start it with `--device /dev/dri`.
  - code: xpu-not-found
    kind: symptom
    source: torch.xpu, IPEX and the SYCL runtime
    match:
      - No XPU devices are available
      - Number of dpcpp devices should be greater than zero
      - No device of requested type ... available
      - main_gpu_id<g_all_sycl_device_count
      - <xpu device_count|xpu device_count:|xpu.device_count():> 0
      - "dpcppSetDevice: device_id is out of range"
    summary: The runtime sees no Intel GPU.
    candidates:
      - {code: render-group-missing, when: not system.windows and not system.wsl}
      - level-zero-missing
      - {code: container-without-gpu, likely: system.container}
      - oneapi-version-mismatch
      - {code: opencl-driver-hidden, when: system.windows, likely: "true"}
      - {code: system-library-too-old, when: not system.windows, likely: conda}
      - {code: xpu-kernel-driver-missing, when: not system.windows and not system.wsl}
      - {code: resizable-bar-off, when: not system.wsl}
      - xpu-driver-fault
    fix: Run `accel doctor` where the job runs.
  - code: xpu-kernel-driver-missing
    source: the xe and i915 drivers
    match: not officially supported ... force_probe
    summary: The running kernel has no driver for the Intel GPU.
    check: "`lspci -k` shows no kernel driver in use for the card."
    fix: Move to a newer kernel and firmware. Battlemage needs Linux 6.12 or later.
  - code: resizable-bar-off
    source: Intel's compute runtime
    match: [Small BAR detected for device, Resizable BAR not detected for device]
    kind: hint
    summary: The card shows only a small window of its memory, and the runtime may then hide it.
    check: "`lspci -v` shows a memory region of 256M for the card."
    fix: Turn on Resizable BAR and Above 4G Decoding in the firmware's settings.
    explains: [crashed, bus-error]
  - code: bus-error
    kind: symptom
    source: shells, in a process that uses SYCL
    match: Bus error
    when: (sycl or discrete) and not in_warning
    candidates: [{code: resizable-bar-off, likely: not launch.has_peers}, shm-too-small, mapped-file-changed]
  - code: level-zero-too-old
    source: the dynamic loader
    match: "undefined symbol: <zesInit|zeInitDrivers|zelLoader|zeCommandList>"
    summary: The Level Zero loader is older than a library that uses it.
    fix: Upgrade libze1, and take older copies off the library path.
    explains: [symbol-missing, oneapi-version-mismatch]
  - code: sycl-cache-persistent
    source: the SYCL runtime
    summary: The SYCL runtime's disk cache is on, which is reported to crash.
    check: Launch with SYCL_CACHE_PERSISTENT=0. If that works, this is it.
    fix: Unset SYCL_CACHE_PERSISTENT, and remove ~/.cache/libsycl_cache.
  - code: crashed
    kind: symptom
    source: signals, in a process that uses SYCL
    match: [Segmentation fault, SIGSEGV, "0xc0000005"]
    when: sycl
    candidates:
      - xpu-driver-fault
      - {code: sycl-cache-persistent, likely: sycl_cache}
      - oneapi-version-mismatch
      - {code: xpu-peer-transfer-fails, when: launch.has_peers, likely: "true"}
      - {code: igpu-dgpu-mix, when: "integrated", likely: "discrete"}
  - code: oneapi-device-selector-invalid
    source: the SYCL runtime
    match:
      - "<Error parsing selector string|Incomplete selector!|error parsing device number:>"
      - ONEAPI_DEVICE_SELECTOR parsing error
      - cannot be used in conjunction with SYCL_DEVICE_FILTER
    summary: ONEAPI_DEVICE_SELECTOR is not of the form BACKEND:DEVICES.
    check: Launch with ONEAPI_DEVICE_SELECTOR unset. If that works, this is it.
    fix: >-
      Write it as `ONEAPI_DEVICE_SELECTOR=level_zero:0` or `level_zero:*`, not as sycl-ls prints
      devices.
    explains: [xpu-not-found]

  # The GPU at work.
  - code: igpu-dgpu-mix
    source: oneDNN and the SYCL runtime, with a list of devices
    match: &build-failed
      - could not create <a primitive|an engine>
      - _ERROR_<BUILD_PROGRAM_FAILURE|PROGRAM_BUILD_FAILURE>
      - The program was built for {:int} devices
    when: integrated and discrete
    summary: >-
      An integrated GPU is visible beside the discrete one, and kernels are built for the wrong one.
    check: "`sycl-ls` lists an integrated GPU beside the card."
    fix: >-
      Expose only the discrete card, with ZE_AFFINITY_MASK or ONEAPI_DEVICE_SELECTOR=level_zero:N.
      If that is not enough, disable the integrated GPU.
  - code: xpu-driver-fault
    source: Intel's compute runtime
    summary: The GPU driver is too old for this card or runtime, or has a fault.
    check: "`sudo dmesg | grep -E 'xe |i915'` shows a reset, or another compute runtime release works."
    fix: >-
      Install the current compute runtime, and clear ~/.cache/neo_compiler_cache. `dmesg` shows GPU
      resets.
  - code: opencl-driver-hidden
    source: oneDNN, which builds its kernels through OpenCL
    summary: oneDNN cannot reach the GPU's OpenCL driver, which is missing or which OCL_ICD_VENDORS hides.
    check: "`clinfo -l` does not list the GPU."
    fix: Run `unset OCL_ICD_VENDORS`, and install intel-opencl-icd. On Windows, remove Microsoft's OpenCL Compatibility Pack.
  - code: xpu-kernel-build-failed
    kind: symptom
    source: oneDNN and the SYCL runtime
    match: *build-failed
    when: not matches(after, '^ descriptor')
    summary: A kernel could not be built for the GPU.
    candidates:
      - {code: opencl-driver-hidden, when: "matches(text, 'an engine')"}
      - xpu-driver-fault
      - {code: igpu-dgpu-mix, likely: "matches(text, 'a primitive')"}
      - oneapi-version-mismatch
      - kernel-bug
    fix: "`sycl-ls` shows which GPUs are visible."
  - code: arc-4gb-allocation-limit
    source: IPEX
    match: allocate memory block with size larger than 4GB
    summary: This GPU refuses a single allocation of 4 GiB or more, however much is free.
    check: It fails on one tensor of 4 GiB or more, with memory to spare.
    fix: >-
      Keep each tensor smaller, with a shorter context or smaller batch; or try
      UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS=1.
    explains: [device-out-of-memory, weights-do-not-fit, activations-do-not-fit, pipeline-stage-imbalance]
  - code: arc-4gb-allocation-limit
    source: torch's XPU allocator
    versions: ">=2.5"
    match: XPU out of memory. Tried to allocate {asked:size} ... of which {free:size} is free
    # Some drivers never lower the free figure, so what torch holds has to leave room as well.
    when: asked >= 4 * GiB and free > asked and capacity.bytes - (held.bytes or 0) > asked
    detail: It was asked for {size(asked)} with {size(free)} free.
  - code: fp64-unsupported
    source: the SYCL runtime, Intel's graphics compiler and IPEX
    match:
      - aspect fp64 is not supported
      - uses-fp64-math
      - Double type is not supported on this platform
      - FP64 data type is unsupported
    summary: A kernel needs float64, which this GPU lacks.
    fix: >-
      Upgrade torch, and keep tensors in float32 or less. GradScaler uses float64; bfloat16 needs no
      scaler.
    check: "`torch.xpu.get_device_properties(0).has_fp64` is false."
    explains: [xpu-kernel-build-failed]
  - code: kernel-needs-device-feature
    kind: symptom
    source: the SYCL runtime's kernel bundles
    match: Kernel is incompatible with all devices
    summary: A kernel needs a feature that this GPU lacks.
    candidates: [fp64-unsupported, feature-unsupported]
    fix: The last frame shows the operation.
  - code: device-out-of-memory
    kind: symptom
    source: the SYCL runtime, Level Zero and IPEX
    match:
      - _ERROR_OUT_OF_<DEVICE_MEMORY|RESOURCES|HOST_MEMORY>
      - Allocation is out of device memory
    candidates:
      - {code: weights-do-not-fit, when: not (tensors_loaded or loaded) or loading, likely: loading}
      - {code: activations-do-not-fit, likely: "running or tensors_loaded or loaded or 'RESOURCES' in text"}
      - arc-4gb-allocation-limit
      - {code: xpu-peer-transfer-fails, when: launch.has_peers}
      - {code: xpu-driver-fault, when: "not matches(text, '(?i)device.memory')"}
  - code: xpu-device-lost
    kind: symptom
    source: the SYCL runtime and Level Zero
    match:
      - _ERROR_DEVICE_<LOST|NOT_AVAILABLE>
      - "Native API returns: -999"
      - "<Engine reset: engine_class|Timedout job: seqno|Engine memory CAT error|GPU HANG: ecode>"
    summary: The runtime lost the GPU.
    candidates:
      - xpu-driver-fault
      - {code: xpu-peer-transfer-fails, when: launch.has_peers != false, likely: launch.has_peers}
      - {code: activations-do-not-fit, likely: "'-999' in text and not (integrated and discrete)"}
      - kernel-bug
      - {code: igpu-dgpu-mix, when: "integrated", likely: "discrete"}
    fix: A reset GPU fails every later call, so only the first error counts.
