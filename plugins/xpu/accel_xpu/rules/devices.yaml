# The links from an Intel GPU to torch, in order. checks.py lists the facts that these read.
rules:
  - code: xpu-kernel-driver-missing
    summary: An Intel GPU is on the bus, but neither i915 nor xe drives it.
    source: the driver link and the drm folder of the card in sysfs
    stage: hardware
    severity: warning
    error_when: not xpu_reachable
    for_each: xpu_cards.cards
    when: not item.node
    message: >-
      The Intel GPU at {item.address} (8086:{item.device_id}) has no render node:
      {'it is bound to ' + item.driver if item.driver else 'no kernel driver is bound to it'}.
    evidence: {card: item.address, found: item.driver, needed: "'i915 or xe'", kernel: system.kernel}
    fix: >-
      On the host, see why with `sudo dmesg | grep -E 'i915|xe '`. A-series cards need Linux 6.2 and
      B-series cards 6.12, with linux-firmware; this is {system.kernel}.

  - code: container-without-gpu
    summary: An Intel GPU has a render node that this process's /dev/dri lacks.
    source: sysfs, compared with /dev/dri
    stage: hardware
    severity: error
    for_each: xpu_cards.cards
    when: item.node and not item.node.exists and not xpu_reachable
    message: >-
      The Intel GPU at {item.address} is {item.node.path}, which does not exist
      {'in this container' if system.container else 'here'}.
    evidence: {needed: item.node.path, container: system.container}
    fix:
      - when: system.container == 'kubernetes'
        text: "Ask for it in the pod's resource limits, as gpu.intel.com/{item.driver}: 1."
      - when: system.container != 'kubernetes'
        text: >-
          Start the container with `--device /dev/dri -v /dev/dri/by-path:/dev/dri/by-path`.
      - when: not system.container
        text: Outside a container, see whether a sandbox or a job scheduler hides /dev/dri.

  - code: container-without-gpu
    variant: script
    summary: A launch script starts a container without the Intel GPU's render node.
    source: the options of docker run
    stage: hardware
    severity: error
    when: >-
      launch.container and xpu_reachable and not launch.container.privileged
      and not matches(launch.container.devices, '/dev/dri|intel')
    message: The script starts {launch.container.image} without /dev/dri, so it will see no GPU.
    evidence: {found: launch.container.devices, needed: "'/dev/dri'"}
    fix:
      - when: launch.container.kind not in ['compose', 'kubernetes']
        text: Add `--device /dev/dri -v /dev/dri/by-path:/dev/dri/by-path` after `docker run`.
      - when: launch.container.kind == 'compose'
        text: List /dev/dri under the service's devices, and /dev/dri/by-path under its volumes.
      - when: launch.container.kind == 'kubernetes'
        text: Ask for gpu.intel.com/xe, or gpu.intel.com/i915, under the container's resources.limits.

  - code: device-node-missing
    summary: A container is given a render node that no Intel GPU on the host has.
    source: the options of docker run
    stage: hardware
    severity: error
    for_each: xpu_absent_nodes
    when: launch.container
    message: The container is given {item}, and no Intel GPU here has that node.
    evidence: {file: item}
    fix: Give one that `ls -l /dev/dri/by-path` shows, or all of /dev/dri.

  - code: render-group-missing
    summary: The user may not open an Intel GPU's render node.
    source: access(2) on the node
    stage: hardware
    severity: warning
    error_when: not xpu_reachable
    for_each: xpu_cards.cards
    when: item.node.exists and not item.node.usable and not launch.container
    message: >-
      This process may not open {item.node.path}, which belongs to the group
      {item.node.group or item.node.gid}.
    evidence: {file: item.node.path, needed: item.node.group or item.node.gid}
    fix:
      - when: system.container
        text: Start the container with `--device /dev/dri --group-add {item.node.gid}`.
      - when: not system.container and item.node.gid != 0
        text: >-
          Run `sudo usermod -aG {item.node.group or item.node.gid} "$USER"`, and log in again. If
          `getent group {item.node.gid}` lists you already, logging in again is enough.
      - when: not system.container and item.node.gid == 0
        text: >-
          Run `sudo chgrp render {item.node.path}` and `sudo usermod -aG render "$USER"`, and log in
          again.

  - code: resizable-bar-off
    summary: A discrete card shows only a small window of its memory. The xe driver then hides it.
    source: intel/compute-runtime, issues 905 and 997
    stage: hardware
    severity: warning
    error_when: item.driver == 'xe' and item.node.usable and not level_zero.gpus
    for_each: xpu_cards.cards
    when: not item.integrated and item.largest_bar <= 256 * MiB
    message: >-
      Resizable BAR is off for the card at {item.address}, which
      {'hides it from Level Zero under the xe driver' if item.driver == 'xe' else 'slows it down'}.
    evidence: {card: item.address, found: size(item.largest_bar)}
    fix: Turn on Above 4G Decoding and Resizable BAR in the firmware's set-up, and turn off CSM.

  - code: level-zero-missing
    variant: loader
    summary: The Level Zero loader is not installed.
    source: loading libze_loader.so.1, in a child process
    stage: driver
    severity: error
    when: level_zero.loader_error and not xpu_in_other_image
    message: "The Level Zero loader does not load: {level_zero.loader_error}."
    evidence: {found: level_zero.loader_error, needed: "'libze_loader.so.1'"}
    fix: &install_level_zero
      - when: system.package_manager == 'apt'
        text: Run `sudo apt-get install libze1 libze-intel-gpu1 intel-opencl-icd`.
      - when: system.package_manager == 'dnf'
        text: Run `sudo dnf install oneapi-level-zero intel-level-zero intel-opencl`.
      - when: system.package_manager == 'pacman'
        text: Run `sudo pacman -S level-zero-loader intel-compute-runtime`.
      - >-
        The packages are also at https://github.com/intel/compute-runtime/releases; without root,
        unpack them with `dpkg -x` and add their library folders to LD_LIBRARY_PATH.

  - code: level-zero-missing
    variant: driver
    summary: The Level Zero loader is installed, but Intel's GPU driver for it is not.
    source: loading libze_intel_gpu.so.1, in a child process
    stage: driver
    severity: error
    when: level_zero.driver_error and not xpu_in_other_image
    message: "Level Zero has no driver for Intel GPUs: {level_zero.driver_error}."
    evidence: {found: level_zero.driver_error, needed: "'libze_intel_gpu.so.1'"}
    fix: *install_level_zero

  - code: ze-affinity-mask-hides-gpu
    summary: ZE_AFFINITY_MASK leaves no GPU visible.
    source: the Level Zero specification, on the affinity mask
    stage: driver
    severity: error
    when: >-
      env.ZE_AFFINITY_MASK and (xpu_reachable or not xpu_cards.cards) and level_zero
      and not (level_zero.gpus or level_zero.loader_error or level_zero.driver_error)
      and not xpu_in_other_image
    message: >-
      Level Zero shows no GPU under ZE_AFFINITY_MASK={env.ZE_AFFINITY_MASK}. Its numbers start at 0,
      and count only the cards that this process can open.
    evidence: {variable: "'ZE_AFFINITY_MASK'", found: env.ZE_AFFINITY_MASK, cards: len(xpu_reachable)}
    fix: Run `unset ZE_AFFINITY_MASK`, and then `accel devices` for the numbers.
    hides: [level-zero-no-device]

  - code: ze-affinity-mask-hides-gpu
    variant: container
    summary: A container's ZE_AFFINITY_MASK names only GPUs that the host lacks.
    source: the Level Zero specification, on the affinity mask
    stage: settings
    severity: error
    when: xpu_mask_is_beyond
    message: ZE_AFFINITY_MASK={env.ZE_AFFINITY_MASK} names no GPU of this host. Its numbers start at 0.
    evidence: {variable: "'ZE_AFFINITY_MASK'", found: env.ZE_AFFINITY_MASK, cards: len(xpu_reachable)}
    fix: Take it out, or give numbers that `accel devices` shows.

  - code: level-zero-no-device
    summary: The card can be opened and its driver loads, but Level Zero shows no GPU.
    source: zeInit and zeDeviceGet, in a child process
    stage: driver
    severity: error
    when: >-
      (xpu_reachable or not xpu_cards.cards) and level_zero
      and not (level_zero.gpus or level_zero.loader_error or level_zero.driver_error)
      and not xpu_in_other_image
    message: >-
      Level Zero's driver loads but shows no GPU ({level_zero.error or 'its list is empty'}). It may
      be older than the card.
    evidence: {found: level_zero.error}
    fix: Install a newer driver from https://github.com/intel/compute-runtime/releases.

  - code: torch-build-lacks-accelerator
    summary: torch was built without XPU support.
    source: torch/version.py
    stage: runtime
    severity: error
    # Before 2.5, XPU support came from IPEX and a patched torch that does not say so.
    when: >-
      torch and not xpu_torch.built
      and not (matches(xpu_torch.ipex, 'xpu') and in_range(torch.version, '<2.5'))
    message: torch {torch.version} was built {'for ROCm, and ' if torch.hip else ''}without XPU support.
    evidence: {found: torch.version, needed: "'a +xpu build'", file: torch.path}
    fix:
      - when: torch.hip
        text: To keep it for AMD's cards, do the following in another virtual environment.
      - &install_torch >-
        Run `{python.executable} -m pip install --force-reinstall torch --index-url
        https://download.pytorch.org/whl/xpu`.

  - code: oneapi-device-selector-invalid
    summary: ONEAPI_DEVICE_SELECTOR cannot be parsed, on which the SYCL runtime aborts.
    source: intel/llvm, sycl/source/detail/device_filter.cpp
    stage: runtime
    severity: error
    when: xpu_selector_fault
    message: "ONEAPI_DEVICE_SELECTOR is not valid: {xpu_selector_fault.reason}."
    evidence: {variable: "'ONEAPI_DEVICE_SELECTOR'", found: env.ONEAPI_DEVICE_SELECTOR}
    fix: Run `export ONEAPI_DEVICE_SELECTOR={xpu_selector_fault.meant}`, or unset it.

  - code: oneapi-device-selector-hides-gpu
    summary: ONEAPI_DEVICE_SELECTOR lets none of Level Zero's GPUs through.
    source: intel/llvm, sycl/doc/EnvironmentVariables.md
    stage: runtime
    severity: error
    when: level_zero.gpus and not xpu_gpus.used and not xpu_selector_fault
    message: >-
      ONEAPI_DEVICE_SELECTOR={env.ONEAPI_DEVICE_SELECTOR} selects no Level Zero GPU, and torch uses
      no other kind. Their numbers run from 0 to {len(level_zero.gpus) - 1}.
    evidence: {variable: "'ONEAPI_DEVICE_SELECTOR'", found: env.ONEAPI_DEVICE_SELECTOR}
    fix: Run `export ONEAPI_DEVICE_SELECTOR=level_zero:gpu`, or unset it.

  - code: oneapi-setvars-shadows-pip-runtime
    summary: An installed oneAPI toolkit's runtime stands in front of the one that came with torch.
    source: public reports of torch failing to import after setvars.sh
    stage: runtime
    severity: warning
    error_when: matches(torch_import.error, 'libur_|libsycl|libpti|oneapi')
    when: >-
      launch.uses_torch and packages['intel-sycl-rt'] and toolkit_runtime and (
      matches(torch_import.error, 'libur_|libsycl|libpti|oneapi')
      or not toolkit_runtime.version
      or not in_range(packages['intel-sycl-rt'], '==' + toolkit_runtime.version))
    message: >-
      LD_LIBRARY_PATH puts the oneAPI runtime in {toolkit_runtime.folder} in front of the one that
      pip installed for torch, {packages['intel-sycl-rt']}.
    evidence:
      variable: "'LD_LIBRARY_PATH'"
      found: toolkit_runtime.folder
      needed: packages['intel-sycl-rt']
    fix: >-
      Open a shell in which setvars.sh has not been sourced, or run `unset LD_LIBRARY_PATH`. torch's
      wheels bring all that they need.

  - code: oneapi-setvars-shadows-pip-runtime
    variant: script
    summary: A launch script sources setvars.sh although pip installed torch's oneAPI runtime.
    source: public reports of torch failing to import after setvars.sh
    stage: runtime
    severity: warning
    for_each: launch.sourced
    # llama.cpp's SYCL build does need it.
    when: >-
      launch.uses_torch and packages['intel-sycl-rt']
      and matches(item, 'setvars\\.sh$|oneapi.*vars\\.sh$')
    message: >-
      The script sources {item}, which puts that toolkit's libraries in front of the runtime that
      pip installed for torch, {packages['intel-sycl-rt']}.
    evidence: {file: item, needed: "packages['intel-sycl-rt']"}
    fix: Remove that line. torch's wheels bring all that they need.

  - code: oneapi-version-mismatch
    summary: torch or IPEX links to a oneAPI library that is not installed in that version.
    source: a real import, in a child process
    stage: runtime
    severity: warning
    error_when: torch_import.error or launch.engine != 'accel'
    when: >-
      matches([torch_import.error, ipex.error],
      'lib(mkl_|sycl|ur_loader|pti_view|ccl|svml|imf|intlc)\\S*: cannot open')
    message: >-
      {'torch' if torch_import.error else 'IPEX'} needs a oneAPI library that is not installed in
      that version: {torch_import.error or ipex.error}
    evidence: {found: torch_import.error or ipex.error, oneapi: toolkit_runtime.version}
    fix:
      - Install the oneAPI release that this build was made for, or move to wheels that bring their own.
      - *install_torch

  - code: ipex-torch-mismatch
    summary: IPEX and torch are from different minor releases.
    source: the version check in intel_extension_for_pytorch/__init__.py
    stage: runtime
    severity: warning
    error_when: launch.engine != 'accel'
    when: torch and xpu_torch.ipex and not xpu_torch.ipex_matches
    message: >-
      IPEX {xpu_torch.ipex} does not match torch {torch.version}, and would fail on import.
      {'Accel leaves it alone.' if launch.engine == 'accel' else 'Both need the same minor release.'}
    evidence: {found: xpu_torch.ipex, needed: torch.version}
    fix: >-
      Run `{python.executable} -m pip uninstall intel-extension-for-pytorch`: it is retired, and
      torch.xpu replaces it. To keep it, install the torch that it was built for.

  - code: ipex-import-failed
    summary: IPEX matches torch, but importing it fails or crashes.
    source: a real import, in a child process
    stage: runtime
    severity: warning
    error_when: launch.engine == 'ipex-llm'
    when: ipex.error and not torch_import.error
    message: "IPEX {xpu_torch.ipex} does not import, so its kernels are not used: {ipex.error}"
    evidence: {found: ipex.error}
    fix: Reinstall it, or run `{python.executable} -m pip uninstall intel-extension-for-pytorch`.

  - code: vllm-xpu-kernels-unused
    summary: vllm-xpu-kernels is installed, but is for another torch or does not import.
    source: each release's requirements; a real import, in a child process
    stage: runtime
    severity: warning
    when: launch.engine == 'accel' and xpu_torch.built and xpu_gpus.used and vllm_kernels.error
    message: "vllm-xpu-kernels {vllm_kernels.version} is not used: {vllm_kernels.error}"
    evidence: {found: vllm_kernels.version, torch: torch.version}
    fix:
      - when: vllm_kernels.suitable
        text: >-
          Run `{python.executable} -m pip install --force-reinstall
          'vllm-xpu-kernels=={vllm_kernels.suitable}.*'`.
      - when: not vllm_kernels.suitable
        text: Accel knows no release of it for this torch, and runs without it.

  - code: opencl-driver-hidden
    summary: The GPU has no OpenCL driver, through which oneDNN builds some of its kernels.
    source: uxlfoundation/oneDNN, src/gpu/intel/sycl/utils.cpp; the OpenCL loader, in a child process
    stage: runtime
    severity: warning
    when: launch.uses_torch and xpu_gpus.used and xpu_lacks_opencl
    message: >-
      OpenCL shows no Intel GPU. oneDNN builds attention and some matmuls through that driver, and
      without it fails with "OpenCL device not found" or "could not create a primitive".
    evidence: {found: xpu_opencl.error or 'no Intel GPU', needed: "'libigdrcl.so'"}
    fix:
      - when: env.OCL_ICD_VENDORS
        text: Run `unset OCL_ICD_VENDORS`, which hides the system's drivers.
      - when: system.package_manager == 'apt'
        text: Run `sudo apt-get install intel-opencl-icd`.
      - when: system.package_manager == 'dnf'
        text: Run `sudo dnf install intel-opencl`.
      - when: system.package_manager == 'pacman'
        text: Run `sudo pacman -S intel-compute-runtime`.
      - It is also at https://github.com/intel/compute-runtime/releases.

  - code: torch-xpu-unavailable
    summary: Level Zero shows a GPU that torch.xpu does not.
    source: torch.xpu, in a child process
    # A launch cannot know this yet and would choose the card, so it must not count as no device.
    stage: settings
    severity: error
    when: torch_xpu.imported and xpu_gpus.used and not torch_xpu.gpus
    message: >-
      Level Zero shows {xpu_gpus.used[0].name}, but torch {torch.version} cannot use it:
      {torch_xpu.error or 'it counts no XPU device'}.
    evidence: {found: torch_xpu.error, driver: "xpu_gpus.used[0].driver_version"}
    fix: >-
      Install a newer driver, with its OpenCL package, from
      https://github.com/intel/compute-runtime/releases. `SYCL_UR_TRACE=1 {python.executable} -c
      'import torch; torch.xpu.init()'` shows what the runtime tried to load.

  - code: fp64-unsupported
    summary: The GPU has no fp64, which the launch needs.
    source: IPEX's known issues; intel/torch-xpu-ops, pull request 511
    stage: settings
    severity: error
    for_each: xpu_gpus.used
    when: >-
      not item.fp64 and (launch.dtype in ['float64', 'double']
      or (xpu_torch.built and in_range(torch.version, '<2.5')))
    message: >-
      {item.name} has no fp64, which {'this dtype needs' if launch.dtype in ['float64', 'double']
      else 'the XPU kernels of torch ' + torch.version + ' use even for 16-bit work'}.
    evidence: {found: item.name, torch: torch.version, dtype: launch.dtype}
    fix:
      - when: launch.dtype in ['float64', 'double']
        text: Pass `--dtype float16`.
      - when: in_range(torch.version, '<2.5')
        text: *install_torch

  - code: arc-4gb-allocation-limit
    summary: The card refuses any single allocation of 4 GiB, and the engine may not know that.
    source: maxMemAllocSize from Level Zero; intel/intel-xpu-backend-for-triton, issue 7477
    stage: settings
    severity: warning
    for_each: xpu_gpus.used
    when: >-
      launch.engine != 'accel' and item.largest_allocation <= 4 * GiB < item.memory
      and env.UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS != '1'
    message: >-
      {item.name} refuses a single tensor above {size(item.largest_allocation)}, however much of its
      {size(item.memory)} is free, with an ordinary out-of-memory error.
    evidence: {found: item.largest_allocation}
    fix: >-
      Keep each tensor smaller, with a shorter context or a smaller batch. Accel splits its own, so
      `accel serve` needs nothing.

  - code: igpu-dgpu-mix
    summary: An integrated GPU is visible beside a discrete card.
    source: public reports of "could not create a primitive"; torch's c10/xpu/XPUFunctions.cpp
    stage: settings
    severity: warning
    for_each: xpu_gpus.passed_over
    when: launch.engine != 'accel'
    message: >-
      The integrated {item.name} is visible beside {xpu_gpus.used[0].name}, and some engines fail
      when they see both.
    evidence: {found: item.name}
    fix:
      - when: not env.ZE_AFFINITY_MASK
        text: Run `export ZE_AFFINITY_MASK={join(xpu_gpus.discrete_numbers, ',')}`.
      - when: env.ZE_AFFINITY_MASK
        text: Take it out of ZE_AFFINITY_MASK.
      - If that is not enough, turn it off in the firmware's set-up.

  - code: igpu-passed-over
    summary: torch leaves an integrated GPU out where there is a discrete card.
    source: torch's c10/xpu/XPUFunctions.cpp
    stage: runtime
    severity: info
    for_each: xpu_gpus.passed_over
    when: launch.engine == 'accel'
    message: >-
      The integrated {item.name} ({size(item.memory)} of host memory) is passed over for
      {xpu_gpus.used[0].name}.
    evidence: {found: item.name, memory: item.memory, fp64: item.fp64, xmx: item.xmx}
    fix: To run on it, name it alone in ZE_AFFINITY_MASK.
