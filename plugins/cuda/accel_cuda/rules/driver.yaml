# Why the driver does not start, or shows no card. The numbers are CUresult and nvmlReturn_t codes.
rules:
  - code: forward-compat-804
    summary: A forward-compatibility libcuda was loaded for cards that do not support one.
    source: NVIDIA's CUDA Compatibility guide; CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE in cuda.h
    stage: driver
    severity: error
    when: libcuda.init == 804
    message: >-
      CUDA does not start (error 804): {libcuda.path} is newer than the driver ({cuda.driver}),
      and only data-centre cards can run that way.
    evidence: &library-and-driver
      file: libcuda.path
      found: libcuda.version or libcuda.cuda
      needed: cuda.driver
    fix:
      - &prefer-host-library
        when: cuda.host_libcuda and cuda.host_libcuda.path != libcuda.path
        text: >-
          Put the driver's own library first, with no root:
          `export LD_LIBRARY_PATH={cuda.host_libcuda.folder}:$LD_LIBRARY_PATH`.
      - when: libcuda.compat
        text: >-
          Take {libcuda.folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d.
      - when: torch.cuda
        text: Upgrading the host's driver to one for CUDA {torch.cuda} cures it too.
      - &reboot-after-upgrade
        when: not libcuda.compat
        text: If the driver was upgraded since the last boot, reboot the host.
    hides: [driver-too-old, driver-older-than-torch]

  - code: compat-lib-shadows-driver-803
    summary: The libcuda that was loaded does not belong to the kernel's driver.
    source: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH in cuda.h
    stage: driver
    severity: error
    when: libcuda.init == 803
    message: >-
      CUDA does not start (error 803): {libcuda.path} does not belong to the running driver
      ({cuda.driver}).
    evidence: *library-and-driver
    fix:
      - *prefer-host-library
      - when: libcuda.compat
        text: Take {libcuda.folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d.
      - *reboot-after-upgrade
    hides: [driver-too-old, driver-older-than-torch]

  - code: fabric-manager-802
    summary: A daemon that the driver needs, as a rule Fabric Manager, is not ready.
    source: CUDA_ERROR_SYSTEM_NOT_READY in cuda.h
    stage: driver
    severity: error
    when: libcuda.init == 802
    message: >-
      CUDA does not start (error 802): the system is not ready. On a machine with NVSwitch, Fabric
      Manager is not running or is not the driver's version ({cuda.driver}).
    evidence: {found: libcuda.init, needed: cuda.driver}
    fix: >-
      On the host, install the Fabric Manager of exactly that version and run
      `sudo systemctl restart nvidia-fabricmanager`.

  - code: driver-library-mismatch
    summary: The driver's libraries and its loaded kernel module are different versions.
    source: NVML_ERROR_LIB_RM_VERSION_MISMATCH in NVML's reference
    stage: driver
    severity: warning
    error_when: libcuda.init != 0 or launch.engine != 'accel'
    when: nvml.error == 18
    message: >-
      The driver's libraries are not the version of its loaded kernel module
      ({nvidia.kernel_module}), as happens after an upgrade with no reboot.
    evidence: {found: libcuda.version, needed: nvidia.kernel_module, file: libcuda.path}
    fix:
      - Reboot the host.
      - when: system.package_manager == 'apt'
        text: >-
          If it stays, the upgrade is half done: `dpkg -l '*nvidia*'` should show one version.
    hides: [driver-missing, cuda-init-failed]

  - code: libcuda-stub-loaded
    summary: The toolkit's link-time stub was loaded in place of the driver's libcuda.
    source: CUDA_ERROR_STUB_LIBRARY in cuda.h
    stage: driver
    severity: error
    when: libcuda.init == 34
    message: CUDA does not start (error 34), because {libcuda.path} is a stub for linking only.
    evidence: {file: libcuda.path}
    fix:
      - *prefer-host-library
      - Take {libcuda.folder} out of LD_LIBRARY_PATH.

  - code: gpu-permission-denied
    summary: The user may not open the driver's device nodes.
    source: NVML_ERROR_NO_PERMISSION in NVML's reference
    stage: driver
    severity: error
    when: nvml.error == 4 and libcuda.init != 0
    message: This user may not open the NVIDIA driver's device nodes.
    evidence: {found: nvml.error_text, file: "'/dev/nvidiactl'"}
    fix: >-
      Join the group that `ls -l /dev/nvidiactl` shows, such as with
      `sudo usermod -aG video $USER`, and log in again.
    hides: [driver-missing, container-without-gpu, cuda-init-failed]

  - code: container-without-gpu
    summary: The container was started without the host's cards or the driver's libraries.
    source: NVIDIA Container Toolkit's user guide
    stage: driver
    severity: error
    when: >-
      system.container and (libcuda.load_error or (libcuda.init in [100, 999]
      and (nvidia.pci_cards or nvidia.kernel_module) and not nvidia.nodes and not cuda.installed))
    message: >-
      This {system.container} container was started without
      {"the driver's compute libraries" if nvidia.nodes else "access to the host's NVIDIA cards"}.
      Installing a driver inside it will not help.
    evidence:
      found: libcuda.load_error or 'no /dev/nvidia* nodes'
      NVIDIA_VISIBLE_DEVICES: env.NVIDIA_VISIBLE_DEVICES or 'unset'
    fix:
      - when: system.container == 'docker'
        text: Start it with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility`.
      - when: system.container == 'podman'
        text: Start it with `--device nvidia.com/gpu=all`.
      - when: system.container == 'kubernetes'
        text: "Ask for `nvidia.com/gpu: 1` under the container's resources.limits."
      - when: system.container == 'apptainer'
        text: Start it with `--nv`.
    hides: [cuda-init-failed]

  - code: container-without-gpu
    variant: script
    summary: A launch script starts a container and does not give it the host's cards.
    source: NVIDIA Container Toolkit's user guide
    stage: driver
    severity: warning
    when: >-
      launch.container and cuda.installed and not launch.container.gpus
      and not matches(launch.container.devices, 'nvidia') and launch.container.kind != 'dockerfile'
    message: >-
      The script starts {launch.container.image} without GPUs, so unless NVIDIA's runtime is
      the default one it will see no card.
    evidence: {found: "'no --gpus'", needed: "'--gpus all'"}
    fix:
      - when: launch.container.kind not in ['compose', 'kubernetes']
        text: Add `--gpus all` after `docker run`.
      - when: launch.container.kind == 'compose'
        text: "Add `gpus: all` to the service."
      - when: launch.container.kind == 'kubernetes'
        text: "Ask for `nvidia.com/gpu: 1` under the container's resources.limits."

  - code: too-few-devices
    summary: A container asks for cards that the host lacks, and will not start.
    source: the options of docker run
    stage: settings
    severity: error
    when: cuda.installed and cuda.lacking
    message: The container asks for {cuda.lacking} more of NVIDIA's cards than this host has.
    evidence: {found: len(nvml.cards), lacking: cuda.lacking}
    fix: Ask only for cards that `nvidia-smi -L` lists.

  - code: driver-missing
    summary: There is an NVIDIA card, but its driver is not installed or not loaded.
    source: NVML_ERROR_DRIVER_NOT_LOADED in NVML's reference
    stage: driver
    severity: error
    when: >-
      not system.container and (libcuda.load_error
      or (nvidia.pci_cards and libcuda.init in [100, 999] and nvml.error in [9, 12]))
    message: >-
      NVIDIA's driver is not {"installed" if libcuda.load_error else "loaded"}.
    evidence:
      found: libcuda.load_error or nvml.error_text
      cards: nvidia.pci_cards
      bound_to: nvidia.pci_drivers
    fix:
      - when: not libcuda.load_error
        text: >-
          Run `sudo modprobe nvidia`. If that is refused, the module was not built for this kernel,
          or Secure Boot wants it signed.
      - when: libcuda.load_error and system.distribution == 'ubuntu'
        text: Run `sudo ubuntu-drivers install`, and reboot.
      - when: libcuda.load_error and system.distribution != 'ubuntu'
        text: Install your distribution's NVIDIA driver with its CUDA library, and reboot.
    hides: [cuda-init-failed]

  - code: driver-too-old
    summary: The driver is of an earlier CUDA generation than torch's build.
    source: NVIDIA's CUDA Compatibility guide
    stage: driver
    severity: error
    when: libcuda.init == 35 or version(libcuda.cuda)[0] < version(torch.cuda)[0]
    message: >-
      The driver ({cuda.driver}) reaches CUDA {libcuda.cuda}, and torch {torch.version} is built
      for CUDA {torch.cuda}.
    evidence: {found: libcuda.cuda, needed: torch.cuda, file: libcuda.path}
    fix:
      - when: cuda_wheel
        text: >-
          With no root, install a torch for this driver: `{python.executable} -m pip install
          --force-reinstall {cuda_wheel.requirement} --index-url {cuda_wheel.index}`.
      - >-
        Upgrading the driver to {580 if version(torch.cuda)[0] >= 13 else 525} or later cures it.

  - code: driver-older-than-torch
    summary: The driver is some minor versions of CUDA behind torch's build, which mostly works.
    source: NVIDIA's CUDA Compatibility guide, on minor version compatibility
    stage: driver
    severity: warning
    when: >-
      libcuda.init == 0 and version(libcuda.cuda)[0] == version(torch.cuda)[0]
      and version(libcuda.cuda)[1] < version(torch.cuda)[1]
    message: >-
      The driver reaches CUDA {libcuda.cuda} and torch is built for {torch.cuda}. That runs, but
      the driver cannot compile the newer PTX.
    evidence: {found: libcuda.cuda, needed: torch.cuda}
    fix: If a kernel fails with "unsupported toolchain", upgrade the driver.

  - code: cuda-visible-devices-hides-gpu
    summary: CUDA_VISIBLE_DEVICES leaves no card visible.
    source: CUDA C++ Programming Guide, on environment variables
    stage: driver
    severity: error
    when: >-
      env.CUDA_VISIBLE_DEVICES != null and libcuda.init in [0, 100, 101] and not cuda.cards
      and (cuda.installed or nvidia.nodes or not (nvidia.pci_cards or nvidia.kernel_module))
      and not cuda.empty_mig
    message: CUDA_VISIBLE_DEVICES is "{env.CUDA_VISIBLE_DEVICES}", which leaves no card visible.
    evidence: &visible-devices
      variable: "'CUDA_VISIBLE_DEVICES'"
      found: env.CUDA_VISIBLE_DEVICES
      needed: "'different entries out of ' + (cuda.indices or 'those of nvidia-smi -L')"
    fix: Run `unset CUDA_VISIBLE_DEVICES`.
    hides: [cuda-init-failed]

  - code: cuda-visible-devices-truncated
    summary: CUDA stops reading CUDA_VISIBLE_DEVICES at an entry that names no card.
    source: CUDA C++ Programming Guide, on environment variables
    stage: driver
    severity: warning
    when: cuda.cards and cuda.ignored
    message: >-
      "{cuda.ignored}" in CUDA_VISIBLE_DEVICES names no card, so CUDA ignores it and all after it.
    evidence: *visible-devices
    fix: Run `export CUDA_VISIBLE_DEVICES={cuda.indices}`, or list fewer of those.

  - code: mig-without-instance
    summary: A card is in MIG mode and has no instance to run on.
    source: NVIDIA's MIG user guide
    stage: driver
    severity: error
    when: cuda.empty_mig and not cuda.cards
    message: Card {cuda.empty_mig} is in MIG mode and has no instance.
    evidence: {found: cuda.empty_mig}
    fix: >-
      Create an instance from a profile in `nvidia-smi mig -lgip`, or leave MIG mode with
      `sudo nvidia-smi -i {cuda.empty_mig[0]} -mig 0`.
    hides: [cuda-init-failed]

  - code: gpu-lost
    summary: The driver lists a card that it cannot reach.
    source: nvmlDeviceGetHandleByIndex in NVML's reference
    stage: driver
    severity: warning
    for_each: nvml.cards
    when: item.error
    message: "The driver cannot reach card {item.index}: {item.error}."
    evidence: {found: item.error}
    fix: Look for Xid lines in `sudo dmesg`. A card that has fallen off the bus needs a reboot.

  - code: cuda-init-failed
    summary: The driver does not start, for a reason that no other rule names.
    source: the result of cuInit
    stage: driver
    severity: error
    when: >-
      libcuda.init not in [null, 0, 34, 35, 802, 803, 804] and not cuda.started
      and (libcuda.init != 100 or nvidia.pci_cards or nvidia.nodes or cuda.installed)
    message: "CUDA does not start: cuInit answered with error {libcuda.init}."
    evidence: {found: libcuda.init, file: libcuda.path}
    fix:
      - when: libcuda.init == 999
        text: After a suspend, `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm` often cures it.
      - See what `nvidia-smi` and `sudo dmesg | grep NVRM` say on the host.

  - code: nvml-unavailable
    summary: CUDA works but NVML does not, so free memory is not known beforehand.
    source: NVML's reference
    stage: driver
    severity: skipped
    when: nvml.error not in [null, 18] and libcuda.init == 0
    message: Free memory is not known, because NVML answered "{nvml.error_text}".
    evidence: {found: nvml.error_text}
    fix:
      - when: system.container
        text: Start the container with `-e NVIDIA_DRIVER_CAPABILITIES=compute,utility`.
      - See whether `nvidia-smi` works.
