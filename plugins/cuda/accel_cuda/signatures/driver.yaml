# NVIDIA's driver. docs/explain.md describes the format.
signatures:
  - code: forward-compat-804
    source: the CUDA runtime, error 804
    versions: ">=10.1"
    summary: >-
      CUDA did not start (error 804): a forward-compatibility libcuda, newer than the host's driver,
      was loaded on a GPU that does not allow one, such as a GeForce card.
    check: "`nvidia-smi` works on the host, and the job loads libcuda from a folder named compat."
    fix: >-
      Upgrade the host's driver to one for the image's CUDA version, or use an image for an older
      CUDA. Within one major version it is enough to take /usr/local/cuda/compat off the library
      path. Building kernels will not help.
    explains: &no-gpu
      - gpu-not-found
      - driver-not-found
      - no-device-detected
      - attention-kernel-unavailable
      - bitsandbytes-without-gpu
      - too-few-devices
      - nccl-cuda-error
      - cuda-init-failed
      - symbol-missing
  - code: compat-lib-shadows-driver-803
    source: the CUDA runtime, error 803
    versions: ">=10.1"
    summary: >-
      CUDA did not start (error 803): the libcuda that was loaded does not go with the kernel's
      driver. In a container it is usually the image's compat library, in front of the host's.
    check: "`ldconfig -p | grep libcuda.so` names a folder called compat."
    fix: >-
      Take /usr/local/cuda/compat out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, then run `ldconfig`.
      Outside a container, reboot to load the upgraded driver.
    explains: *no-gpu
  - code: fabric-manager-802
    source: the CUDA runtime, error 802, also as torch, NCCL and ollama print it
    versions: ">=10.0"
    match:
      - system not yet initialized
      - <cudaErrorSystemNotReady|CUDA_ERROR_SYSTEM_NOT_READY>
      - "Error 802:"
    summary: >-
      CUDA did not start (error 802): on an NVSwitch host, Fabric Manager is not running or is not
      of the driver's version.
    fix: >-
      On the host, install Fabric Manager at the driver's exact version, then `systemctl restart
      nvidia-fabricmanager`.
    explains: *no-gpu
  - code: driver-too-old
    source: torch, the CUDA runtime (errors 35 and 222) and the NVIDIA Container Toolkit
    match:
      - The NVIDIA driver on your system is too old
      - "unsatisfied condition: cuda"
      - <PTX was compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION>
      - API call is not supported in the installed CUDA driver
      - "symbol lookup for cu{} failed"
      - "undefined symbol: <cuGreenCtx|cuTensorMap|cuMem|cuLaunch|cuGraph|cuLibrary|cuModule|cuCtx>"
    summary: The NVIDIA driver is older than this build's CUDA version needs.
    check: "`nvidia-smi` shows a lower CUDA version than the build's."
    fix: >-
      Upgrade the driver or, without root, install a build for the CUDA version that `nvidia-smi`
      shows. `accel doctor` names one.
    explains: *no-gpu
  - code: driver-insufficient
    kind: symptom
    source: the CUDA runtime, error 35
    match:
      - CUDA driver version is insufficient for CUDA runtime version
      - cudaErrorInsufficientDriver
    summary: CUDA gave error 35, which it gives for an old driver and for none at all.
    candidates: [driver-too-old, container-without-gpu, driver-missing]
    fix: Run `nvidia-smi` where the job runs.
    explains: [nccl-cuda-error, gpu-not-found]
  - code: driver-library-mismatch
    source: NVML, error 18, and the kernel module
    match: [Driver/library version mismatch, NVMLError_LibRmVersionMismatch, "NVRM: API mismatch"]
    summary: The loaded kernel module and the driver's libraries are of different versions.
    check: "`nvidia-smi` on the host says that the versions do not match."
    fix: >-
      Reboot. If it stays, finish the driver's upgrade, until /proc/driver/nvidia/version agrees
      with the installed packages.
    explains: [forward-compat-804, compat-lib-shadows-driver-803, gpu-not-found, no-device-detected, cuda-init-failed, driver-not-found]
  - code: libcuda-stub-loaded
    source: the CUDA runtime, error 34
    versions: ">=11.1"
    match: [CUDA driver is a stub library, CUDA_ERROR_STUB_LIBRARY]
    summary: The toolkit's stub libcuda was loaded in the driver's place.
    fix: Take the folder named stubs out of LD_LIBRARY_PATH.
    explains: *no-gpu
  - code: container-without-gpu
    source: Docker and NVIDIA's images
    match:
      - could not select device driver ... [[gpu]]
      - "unknown or invalid runtime name: nvidia"
      - unresolvable CDI devices nvidia.com
    summary: The container has no access to the GPUs.
    check: "`nvidia-smi` works on the host, and not where the job runs."
    fix: >-
      Start it with `--gpus all`, with the NVIDIA Container Toolkit on the host. Install no driver
      inside it.
    explains: *no-gpu
    candidates: [container-runtime-broken]
  - code: container-without-gpu
    kind: hint
    source: the entry point of NVIDIA's images
    match: The NVIDIA Driver was not detected
  - code: driver-missing
    source: nvidia-smi and NVML, error 9
    match: [couldn't communicate with the NVIDIA driver, "nvml error: driver not loaded"]
    summary: No NVIDIA driver is loaded on the host.
    check: "`nvidia-smi` fails on the host too."
    fix: >-
      Install the driver. After a kernel upgrade, rebuild its module (`dkms autoinstall`) and check
      Secure Boot.
    explains: *no-gpu
  - code: driver-not-found
    kind: symptom
    source: torch, NVML and the dynamic loader
    match:
      - Found no NVIDIA driver on your system
      - "libcuda.so.1: cannot open shared object file"
      - NVML Shared Library Not Found
    when: not in_warning
    summary: The process cannot find the NVIDIA driver's library.
    candidates: [container-without-gpu, driver-missing, {code: torch-build-lacks-accelerator, when: "'Found no' in text", likely: "system.amd or other_card"}]
    fix: If `nvidia-smi` works on the host, the driver is not at fault.
    explains: [gpu-not-found]
  - code: cuda-visible-devices-hides-gpu
    source: the CUDA runtime
    summary: CUDA_VISIBLE_DEVICES, set in the shell or in the program, names no GPU that exists.
    check: Compare `echo $CUDA_VISIBLE_DEVICES` with `nvidia-smi -L`.
    fix: >-
      Run `unset CUDA_VISIBLE_DEVICES`, and look for it in the program. In a container, GPUs count
      from 0.
  - code: gpu-not-found
    kind: symptom
    source: torch and the CUDA runtime, error 100
    match:
      - No CUDA GPUs are available
      - <no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE>
      - ProcessGroupNCCL is only supported with GPUs
      - on a CUDA device but torch.cuda.is_available() is False
    when: not in_warning and not matches(before, 'cuInit')
    summary: CUDA sees no GPU.
    candidates:
      - cuda-visible-devices-hides-gpu
      - {code: container-without-gpu, likely: system.container}
      - driver-missing
      - {code: mig-without-instance, when: "cuda.used[0].capability in [[8, 0], [9, 0], [10, 0]]"}
    fix: Run `accel doctor` where the job runs.
  - code: mig-without-instance
    source: the MIG user guide
    summary: A card is in MIG mode and has no instance to run on.
    check: "`nvidia-smi` shows MIG as enabled, and no MIG devices."
    fix: Create an instance with `sudo nvidia-smi mig -cgi PROFILE -C`, or turn MIG off.
  - code: cuda-visible-devices-uuid
    source: vLLM
    match: "invalid literal for int() with base 10: <MIG-|GPU->"
    summary: >-
      The engine reads CUDA_VISIBLE_DEVICES as numbers, and it holds a UUID, which CUDA itself
      accepts.
    fix: >-
      Upgrade the engine, or give the GPU's index. Put a MIG slice alone in a container, where it is
      device 0.
  - code: driver-state-broken
    source: NVML
    match: "Failed to initialize NVML: Unknown Error"
    summary: >-
      The driver or the GPU is in a bad state, as after a suspend, a fault or a reload of the host's
      cgroups.
    check: It worked before a suspend or a reload, and works again after a reboot.
    fix: >-
      Restart the container, or reload nvidia_uvm, or reboot. `dmesg | grep -i xid` shows hardware
      faults.
    explains: *no-gpu
    candidates: [container-runtime-broken]
  - code: mps-unreachable
    source: the CUDA runtime, error 805
    match: MPS client failed to connect to the MPS control daemon
    summary: CUDA did not start (error 805), because the Multi-Process Service does not answer this user.
    fix: Check CUDA_MPS_PIPE_DIRECTORY, or stop the service with `echo quit | nvidia-cuda-mps-control`.
    explains: *no-gpu
  - code: gpu-lost
    source: NVML, error 15, and the kernel module
    match: [GPU has fallen off the bus, GPU is lost]
    summary: The driver can no longer reach a card.
    check: "`nvidia-smi -L` lacks a card, and `sudo dmesg` shows Xid 79."
    fix: Power the host off and on, and check the card's power cables, riser and cooling.
    explains: *no-gpu
  - code: gpu-memory-in-use
    source: the CUDA runtime, error 46
    match: CUDA-capable <devices are|device(s) is/are> busy or unavailable
    candidates: [driver-state-broken]
    advice: "`nvidia-smi` shows who holds the GPU, and whether its compute mode is exclusive."
  - code: cuda-init-failed
    kind: symptom
    source: torch and the CUDA runtime, error 3
    match:
      - CUDA driver initialization failed
      - "CUDA error: initialization error"
      - Unexpected error from cudaGetDeviceCount
    summary: CUDA did not start.
    candidates:
      - {code: fork-after-device-init, when: launch.uses_torch != false}
      - driver-state-broken
      - container-without-gpu
    fix: Run `accel doctor` where the job runs.
  - code: cuda-init-failed
    kind: symptom
    source: torch, on error 999
    match: CUDA unknown error - this may be due to
    candidates: [driver-state-broken, cuda-visible-devices-hides-gpu]
    explains: *no-gpu
  - code: container-runtime-broken
    source: the NVIDIA Container Toolkit
    summary: The container runtime cannot reach the host's driver, as with Docker Desktop on Linux, a snap or an old toolkit.
    check: "`nvidia-smi` works on the host, and `docker run --gpus all ubuntu nvidia-smi` fails."
    fix: >-
      Use Docker Engine (`docker context use default`) with the current toolkit, then run
      `sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker.
  - code: container-hook-failed
    kind: symptom
    source: the NVIDIA Container Toolkit
    match: ["nvidia-container-cli: {} error", invoking the NVIDIA Container Runtime Hook directly]
    summary: The container's GPUs could not be set up.
    candidates:
      - container-runtime-broken
      - {code: driver-missing, likely: "matches(after, 'no adapters')"}
      - {code: too-few-devices, when: "matches(after, 'unknown device')", sure: "true"}
      - {code: driver-too-old, when: "matches(text, 'requirement')"}
      - {code: driver-library-mismatch, when: "matches(after, 'mismatch')"}
    relays: true
    fix: Run `nvidia-smi` on the host first.
  - code: no-device-detected
    kind: symptom
    source: vLLM and SGLang
    match: [Failed to infer device type, "No accelerator (CUDA"]
    when: not system.amd
    candidates:
      - container-without-gpu
      - {code: torch-build-lacks-accelerator, sure: "matches(torch.version, '[+]cpu')"}
      - driver-missing
