# oneCCL and libfabric. `ccl_env` is what a rank will see: under Accel it includes the plan's
# settings, and under another engine it does not. `make test-oneccl` holds these to the libraries.
# `ccl_used` is true for several ranks of an engine that runs on torch.
rules:
  - code: ccl-topology-unavailable
    summary: oneCCL cannot read the GPUs' PCI topology under WSL, and crashes.
    source: vllm-project/vllm, pull request 52389
    stage: collective
    severity: warning
    error_when: ccl_used
    # vLLM starts oneCCL even for one rank, with a warm-up all-reduce.
    when: xpu_cards.dxg and not xpu_cards.cards and (ccl_used or launch.engine == 'vllm')
    message: >-
      The GPU is reached through WSL's /dev/dxg, where oneCCL finds no PCI device and crashes in its
      first collective.
    evidence: {file: "'/dev/dxg'"}
    fix: Run one rank, with an engine that then starts no collective, as Accel does; or boot Linux.

  - code: duplicate-gpu-ranks
    summary: A host has more ranks than Intel GPUs.
    source: Level Zero's devices, after the mask and the selector
    stage: collective
    severity: warning
    error_when: not launch.hosts_unknown
    # A launcher may show each rank only its own GPU.
    when: >-
      launch.local_world_size > xpu_gpu_count > 0 and not (xpu_gpu_count == 1
      and (env.ZE_AFFINITY_MASK or env.ONEAPI_DEVICE_SELECTOR)
      and (launch.rank != null or env.LOCAL_RANK))
    message: >-
      {"Unless some run on other hosts, " if launch.hosts_unknown else ""}{launch.local_world_size}
      ranks on this host need a GPU each, and it shows {xpu_gpu_count}.
    evidence: {found: xpu_gpu_count, needed: launch.local_world_size}
    fix:
      - when: env.ZE_AFFINITY_MASK or env.ONEAPI_DEVICE_SELECTOR
        text: Show any others with `unset ZE_AFFINITY_MASK ONEAPI_DEVICE_SELECTOR`.
      - when: launch.container and xpu_gpu_count < len(xpu_reachable)
        text: Give the container every GPU, with `--device /dev/dri`.
      - >-
        Start no more ranks than that; tensor and pipeline parallel sizes multiply.
        For a launch on several hosts, tell `accel doctor` with `--nodes`.

  - code: collective-backend-missing
    summary: torch has no xccl transport, and no matching oneccl_bindings_for_pytorch is installed.
    source: torch.distributed.is_xccl_available, and the packages' versions
    stage: collective
    severity: error
    # A launch has not imported torch yet, so there it is the collective plan that says this.
    when: >-
      ccl_used and torch_import and not torch_import.error
      and 'xccl' not in torch_import.transports and not xpu_torch.torch_ccl_matches
    message: >-
      {launch.world_size} ranks need a transport, but torch {torch.version} has no xccl, and
      oneccl_bindings_for_pytorch {xpu_torch.torch_ccl + ' is for another torch' if
      xpu_torch.torch_ccl else 'is not installed'}.
    evidence: {torch: torch.version, found: xpu_torch.torch_ccl or 'none'}
    fix: >-
      Run `{python.executable} -m pip install --force-reinstall torch --index-url
      https://download.pytorch.org/whl/xpu`, which brings xccl and oneCCL.

  - code: level-zero-too-old
    summary: oneCCL needs zesInit, which this Level Zero loader lacks.
    source: oneCCL 2022.1.2, run with Debian 12's loader 1.8.12
    stage: collective
    severity: error
    when: ccl_used and oneccl.version and level_zero.has_zes_init == false
    versions: {oneccl.version: ">=2022.1"}
    message: >-
      The Level Zero loader is too old for oneCCL {oneccl.version}, which will fail with "dlsym is
      failed on: zesInit".
    evidence: {file: "'libze_loader.so.1'", needed: "'zesInit'"}
    fix: >-
      Install a newer loader from https://github.com/oneapi-src/level-zero/releases, or, with no
      root, `conda install -c conda-forge level-zero`.

  - code: shm-too-small
    summary: libfabric's shm provider needs a region for each online CPU, and /dev/shm has less room.
    source: ofiwg/libfabric, prov/shm/src/smr_init.c; sizes measured on libfabric 2.2 and 2.6
    stage: collective
    severity: warning
    error_when: ccl_shm.only
    when: ccl_used and ccl_shm.short
    message: >-
      /dev/shm has {size(shm.free)} free, and libfabric's shm provider needs {size(ccl_shm.needed)}:
      {size(ccl_shm.needed // system.online_cpus)} for each of this host's {system.online_cpus} CPUs.
      oneCCL will {'fail with fi_getinfo error -61' if ccl_shm.only else 'silently do without it'}.
    evidence:
      file: "'/dev/shm'"
      found: shm.free
      needed: ccl_shm.needed
      online_cpus: system.online_cpus
    fix:
      - when: system.container == 'kubernetes'
        text: Mount an emptyDir of medium Memory and sizeLimit {ccl_shm.roomy_gib}Gi at /dev/shm.
      - when: system.container in ['docker', 'podman']
        text: Start the container with `--shm-size={ccl_shm.roomy_gib}g`.
      - when: system.container not in ['docker', 'podman', 'kubernetes']
        text: Run `sudo mount -o remount,size={ccl_shm.roomy_gib}g /dev/shm`.
      - Or do without shared memory, with `export FI_PROVIDER=tcp CCL_ATL_SHM=0`.
      - when: ccl_shm.short_queues_fit
        text: Or shorten its queues, with `export FI_SHM_TX_SIZE=1024 FI_SHM_RX_SIZE=1024`.

  - code: ccl-shm-not-enabled
    summary: FI_PROVIDER is shm, which oneCCL refuses unless CCL_ATL_SHM is 1.
    source: uxlfoundation/oneCCL, src/atl/ofi/atl_ofi.cpp
    stage: collective
    severity: error
    when: >-
      ccl_used and ccl_transport.libfabric
      and env.FI_PROVIDER == 'shm' and env.CCL_ATL_SHM != '1'
    message: FI_PROVIDER is shm, which oneCCL refuses unless CCL_ATL_SHM is 1 as well.
    evidence: {variable: "'CCL_ATL_SHM'", found: env.CCL_ATL_SHM or 'unset', needed: "'1'"}
    fix: Run `export CCL_ATL_SHM=1`, or `export FI_PROVIDER=tcp`.

  - code: ccl-shm-across-hosts
    summary: FI_PROVIDER is shm, but the ranks are on several hosts.
    source: uxlfoundation/oneCCL, src/atl/ofi/atl_ofi.cpp
    stage: collective
    severity: error
    when: ccl_used and launch.spans_hosts and ccl_transport.libfabric and ccl_shm.only
    message: >-
      FI_PROVIDER allows only shared memory, but just {launch.local_world_size} of the
      {launch.world_size} ranks are on this host.
    evidence: {variable: "'FI_PROVIDER'", found: env.FI_PROVIDER}
    fix: Run `export FI_PROVIDER=tcp`. With CCL_ATL_SHM=1, ranks on one host still share memory.

  - code: env-value-invalid
    variant: provider
    summary: FI_PROVIDER is empty, or names no provider that libfabric has ever had.
    source: ofiwg/libfabric, src/fabric.c
    stage: collective
    severity: error
    when: ccl_used and ccl_transport.libfabric and ofi_names_no_provider
    message: >-
      FI_PROVIDER is {env.FI_PROVIDER or 'empty, which is not the same as unset'}, and so selects
      none of libfabric's providers.
    evidence: {variable: "'FI_PROVIDER'", found: env.FI_PROVIDER, needed: "'a name such as tcp'"}
    fix: Run `export FI_PROVIDER=tcp`, or `unset FI_PROVIDER`.

  - code: ofi-provider-unavailable
    variant: library
    summary: oneCCL is installed, but the libfabric that it would use does not load.
    source: uxlfoundation/oneCCL, src/common/api_wrapper/ofi_api_wrapper.cpp
    stage: collective
    severity: error
    when: ofi_providers.error
    message: "oneCCL's libfabric does not load: {ofi_providers.error}."
    evidence: {file: oneccl.libfabric, found: ofi_providers.error}
    fix:
      - when: env.CCL_OFI_LIBRARY_PATH or env.I_MPI_OFI_LIBRARY
        text: Run `unset CCL_OFI_LIBRARY_PATH I_MPI_OFI_LIBRARY`, which name that file.
      - Intel's build comes with `{python.executable} -m pip install impi-rt`.

  - code: ofi-provider-unavailable
    summary: libfabric, asked as oneCCL asks it, offers no provider.
    source: fi_getinfo with oneCCL's hints and queue sizes, in a child process
    stage: collective
    severity: error
    when: >-
      ofi_providers.version and not ofi_choice
      and not (ccl_shm.only and ccl_shm.short and 'shm' in ofi_providers.loaded)
    message: >-
      libfabric {ofi_providers.version} offers no provider{' for FI_PROVIDER=' + ccl_env.FI_PROVIDER
      if ccl_env.FI_PROVIDER else ''}, so oneCCL will fail with fi_getinfo error -61. Providers
      found: {ofi_providers.loaded}. Of these, working here: {ofi_providers.working}.
    evidence:
      needed: ccl_env.FI_PROVIDER
      found: ofi_providers.working
      provider_path: ccl_env.FI_PROVIDER_PATH or oneccl.default_provider_path
    fix:
      - when: >-
          oneccl.provider_folder and oneccl.provider_folder not in
          split(ccl_env.FI_PROVIDER_PATH or oneccl.default_provider_path, ':')
        text: Run `export FI_PROVIDER_PATH={oneccl.provider_folder}`, where its providers are.
      - when: "'tcp' in ofi_providers.working"
        text: Run `export FI_PROVIDER=tcp`.
      - when: "'tcp' not in ofi_providers.working"
        text: >-
          If the providers' files are missing, `{python.executable} -m pip install --force-reinstall
          impi-rt` brings them.

  - code: ofi-provider-unavailable
    variant: path
    summary: oneCCL would not find libfabric's providers without the path that Accel sets.
    source: the layout of the modified-libfabric wheel
    stage: collective
    severity: info
    when: >-
      ccl_used and launch.engine == 'accel' and ccl_transport.libfabric
      and ccl_transport.providers_hidden and env.FI_PROVIDER_PATH == null
    message: >-
      oneCCL does not look for libfabric's providers in {oneccl.provider_folder}. Accel tells it to;
      any other program would fail with fi_getinfo error -61.
    evidence: {variable: "'FI_PROVIDER_PATH'", needed: oneccl.provider_folder}
    fix: For other programs, run `export FI_PROVIDER_PATH={oneccl.provider_folder}`.

  - code: ccl-launcher-mismatch
    variant: mpi
    summary: CCL_ATL_TRANSPORT is mpi, but no MPI launcher started the ranks.
    source: oneCCL 2021.17 and 2022.1, run without mpirun
    stage: collective
    severity: warning
    error_when: launch.engine == 'accel'
    when: ccl_used and not ccl_transport.libfabric and not ccl_transport.under_mpi
    message: CCL_ATL_TRANSPORT is mpi, which fails unless mpirun starts the ranks.
    evidence: {variable: "'CCL_ATL_TRANSPORT'", found: env.CCL_ATL_TRANSPORT, needed: "'ofi'"}
    fix: Run `export CCL_ATL_TRANSPORT=ofi`.

  - code: ccl-launcher-mismatch
    variant: pmix
    summary: CCL_PROCESS_LAUNCHER is pmix, but no PMIx launcher started the ranks.
    source: oneCCL 2022.1, run without PMIx
    stage: collective
    severity: warning
    error_when: launch.engine == 'accel'
    when: ccl_used and lower(env.CCL_PROCESS_LAUNCHER) == 'pmix' and not env.PMIX_RANK
    message: CCL_PROCESS_LAUNCHER is pmix, which fails unless a PMIx launcher starts the ranks.
    evidence: {variable: "'CCL_PROCESS_LAUNCHER'", found: env.CCL_PROCESS_LAUNCHER}
    fix: Run `unset CCL_PROCESS_LAUNCHER`.

  - code: ccl-launcher-mismatch
    variant: place
    summary: One exported CCL_LOCAL_RANK reaches every rank.
    source: uxlfoundation/oneCCL, src/common/global/global.cpp
    stage: collective
    severity: warning
    error_when: int(env.CCL_LOCAL_RANK) >= int(env.CCL_LOCAL_SIZE)
    when: >-
      ccl_used and launch.local_world_size > 1 and launch.engine != 'accel'
      and lower(env.CCL_PROCESS_LAUNCHER) == 'none' and env.CCL_LOCAL_RANK
    message: >-
      All {launch.local_world_size} ranks on this host inherit CCL_LOCAL_RANK={env.CCL_LOCAL_RANK}
      of {env.CCL_LOCAL_SIZE}, but each needs its own.
    evidence: {variable: "'CCL_LOCAL_RANK'", found: env.CCL_LOCAL_RANK}
    fix: Run `unset CCL_LOCAL_RANK CCL_LOCAL_SIZE`, and let the launcher set them.

  - code: ccl-worker-affinity
    variant: count
    summary: CCL_WORKER_AFFINITY is not a list with one CPU for each worker on the host.
    source: uxlfoundation/oneCCL, src/common/env/env.cpp
    stage: collective
    severity: warning
    error_when: ccl_workers.malformed or not launch.hosts_unknown
    when: ccl_used and (ccl_workers.malformed or ccl_workers.miscounted)
    message: >-
      CCL_WORKER_AFFINITY is {ccl_env.CCL_WORKER_AFFINITY}, and oneCCL needs a list of
      {ccl_workers.count} CPUs: one for each worker of the {launch.local_world_size} ranks here.
    evidence: {variable: "'CCL_WORKER_AFFINITY'", found: ccl_workers.listed, needed: ccl_workers.count}
    fix: Run `export CCL_WORKER_AFFINITY={ccl_workers.allowed}`.

  - code: ccl-worker-affinity
    variant: cpuset
    summary: oneCCL would pin a worker to a CPU that is absent or outside the cpuset.
    source: uxlfoundation/oneCCL, src/common/env/env.cpp
    stage: collective
    severity: error
    when: ccl_used and ccl_workers.forbidden
    message: >-
      oneCCL will pin workers to CPU {ccl_workers.forbidden}, which this process may not use, and
      fail with "failed to start worker".
    evidence:
      variable: "'CCL_WORKER_AFFINITY'"
      found: ccl_workers.forbidden
      needed: ccl_workers.allowed
    fix: Run `export CCL_WORKER_AFFINITY={ccl_workers.allowed}`.

  - code: ccl-iface-unusable
    variant: rendezvous
    summary: oneCCL finds no network interface on which the ranks can meet.
    source: uxlfoundation/oneCCL, internal_kvs.cpp
    stage: collective
    severity: error
    when: >-
      ccl_used and ccl_transport.libfabric and not ccl_transport.can_meet
    message: >-
      With CCL_KVS_IFACE {env.CCL_KVS_IFACE or 'unset'}, oneCCL finds no interface on which the
      ranks can meet. Interfaces with an address: {interface_names.usable}.
    evidence:
      variable: "'CCL_KVS_IFACE'"
      found: env.CCL_KVS_IFACE or 'unset'
      needed: interface_names.usable
    fix:
      - when: not (launch.spans_hosts or launch.hosts_unknown)
        text: Run `export CCL_KVS_IFACE=lo`.
      - when: launch.spans_hosts or launch.hosts_unknown
        text: >-
          Name the one that reaches the other hosts, as in
          `export CCL_KVS_IFACE={interface_names.routed[0] or 'eth0'}`.

  - code: ccl-iface-unusable
    variant: tcp
    summary: FI_TCP_IFACE names no interface that reaches the other ranks.
    source: libfabric 2.6 fails on an unknown name, and 2.2 passes over it
    stage: collective
    severity: warning
    error_when: >-
      (ofi_choice == 'tcp' or not ofi_providers)
      and (launch.spans_hosts and env.FI_TCP_IFACE == 'lo' or in_range(ofi_providers.version, '>=2.6'))
    when: >-
      ccl_used and ccl_transport.libfabric and env.FI_TCP_IFACE != null
      and env.FI_TCP_IFACE not in interface_names['routed' if launch.spans_hosts else 'usable']
    message: >-
      FI_TCP_IFACE is {env.FI_TCP_IFACE or 'empty'}, which is no interface that reaches the other
      ranks. Interfaces with an address: {interface_names.usable}.
    evidence: {variable: "'FI_TCP_IFACE'", found: env.FI_TCP_IFACE, needed: interface_names.usable}
    fix: Run `unset FI_TCP_IFACE`, or give one of those names in full.

  - code: ccl-pidfd-unavailable
    summary: pidfd_getfd is denied, so oneCCL passes GPU memory by drmfd whatever it is told.
    source: uxlfoundation/oneCCL, src/comm/comm.cpp and issue 217
    stage: collective
    severity: warning
    # With a GPU of its own in each rank's mask, the drmfd fallback hangs.
    error_when: >-
      not ccl_transport.by_path
      or launch.engine != 'accel' and len(split(env.ZE_AFFINITY_MASK)) == 1
    when: >-
      ccl_used and not ccl_pidfd
      and lower(env.CCL_ZE_IPC_EXCHANGE) != 'drmfd'
    versions: {oneccl.version: ">=2021.14"}
    message: >-
      This process may not call pidfd_getfd, so oneCCL falls back to drmfd, whatever
      CCL_ZE_IPC_EXCHANGE says. That needs /dev/dri/by-path and every GPU visible to every rank.
    evidence: {needed: "'pidfd_getfd'", container: system.container, kernel: system.kernel}
    fix:
      - when: system.container == 'kubernetes'
        text: Add SYS_PTRACE to the capabilities in the pod's securityContext.
      - when: system.container in ['docker', 'podman']
        text: Start the container with `--cap-add SYS_PTRACE`.
      - when: system.container not in ['docker', 'podman', 'kubernetes']
        text: It takes Linux 5.6 or later, and a seccomp filter that allows the call.

  - code: ccl-dri-by-path-missing
    summary: oneCCL will use drmfd, which opens each link in /dev/dri/by-path.
    source: uxlfoundation/oneCCL, src/common/global/ze/ze_fd_manager.cpp
    stage: collective
    severity: error
    when: >-
      ccl_used and ccl_exchange == 'drmfd' and not ccl_transport.by_path
    message: >-
      oneCCL will pass GPU memory by drmfd, and /dev/dri/by-path {'has links to absent nodes: ' +
      join(xpu_cards.by_path.dangling) if xpu_cards.by_path.dangling else 'is missing'}.
    evidence: {file: "'/dev/dri/by-path'", found: xpu_cards.by_path}
    fix:
      - when: system.container
        text: Start the container with `--device /dev/dri -v /dev/dri/by-path:/dev/dri/by-path`.
      - when: not system.container
        text: Have udev make the links, with `sudo udevadm trigger --subsystem-match=drm`.
      - when: ccl_pidfd or in_range(oneccl.version, '<2021.14')
        text: Or run `export CCL_ZE_IPC_EXCHANGE=sockets`.

  - code: ccl-allreduce-hangs
    summary: These oneCCL releases are reported to hang in all-reduce on several Arc Pro B60 cards.
    source: uxlfoundation/oneCCL, issue 215
    stage: collective
    severity: warning
    for_each: xpu_gpus.used
    when: ccl_used and item.device_id == 'e211' and not env.CCL_ALLREDUCE
    versions: {oneccl.version: ">=2022, <=2022.1.1"}
    message: oneCCL {oneccl.version} is reported to hang in all-reduce on {item.name}.
    evidence: {found: oneccl.version}
    fix: Run `export CCL_ALLREDUCE=ring`, or use oneCCL 2021.17.2.

  - code: ccl-sycl-kernels-fault
    summary: oneCCL's SYCL kernels are reported to crash across two Arc Pro B70 or B50 cards.
    source: vllm-project/vllm, issues 41663 and 48953
    stage: collective
    severity: warning
    for_each: xpu_gpus.used
    when: ccl_used and item.device_id in ['e223', 'e212'] and env.CCL_ENABLE_SYCL_KERNELS == null
    message: >-
      Across several {item.name} cards, oneCCL's SYCL kernels are reported to end in a GPU reset or
      a failed zeMemOpenIpcHandle.
    evidence: {variable: "'CCL_ENABLE_SYCL_KERNELS'", found: item.device_id}
    fix: >-
      Run `export CCL_ENABLE_SYCL_KERNELS=0`, which is slower. If your cards run well without it,
      set it to 1.

  - code: xpu-graphs-on-several-cards
    summary: XPU graphs across several cards are reported to give wrong text with no error.
    source: vllm-project/vllm, issue 48327; intel/llm-scaler, issue 698
    stage: collective
    severity: warning
    when: ccl_used and launch.engine == 'vllm' and env.VLLM_XPU_ENABLE_XPU_GRAPH == '1'
    message: >-
      VLLM_XPU_ENABLE_XPU_GRAPH is 1. Across several cards, graphs are reported to give wrong text
      with no error.
    evidence: {variable: "'VLLM_XPU_ENABLE_XPU_GRAPH'", found: env.VLLM_XPU_ENABLE_XPU_GRAPH}
    fix: Run `unset VLLM_XPU_ENABLE_XPU_GRAPH`.

  - code: ccl-host-only-plugin
    summary: CCL_PLUGIN selects a oneCCL plug-in that cannot reach GPU memory.
    source: the plug-ins of oneCCL's C API
    stage: collective
    severity: warning
    when: ccl_used and env.CCL_PLUGIN in ['ONECCL_LEGACY_CPU', 'ONECCL_NULL']
    versions: {oneccl.version: ">=2021.17"}
    message: CCL_PLUGIN is {env.CCL_PLUGIN}, with which oneCCL's C API cannot reach GPU memory.
    evidence: {variable: "'CCL_PLUGIN'", found: env.CCL_PLUGIN}
    fix: Run `unset CCL_PLUGIN`.

  - code: ccl-rehearsal-failed
    summary: A real two-rank oneCCL all-reduce on host memory fails under the launch's settings.
    source: the rehearsal
    stage: collective
    severity: error
    when: ccl_rehearsal and not ccl_rehearsal.passed
    message: "A two-rank all-reduce with oneCCL {oneccl.version} failed: {ccl_rehearsal.error}"
    evidence: {file: oneccl.c_api}
    fix: >-
      Cure the findings above this one, if there are any. Otherwise unset the CCL_ and FI_ variables
      one at a time.

  - code: ccl-rehearsal-passed
    summary: A real two-rank oneCCL all-reduce on host memory gave the right sum.
    source: the rehearsal
    stage: collective
    severity: info
    when: ccl_rehearsal.passed
    message: >-
      A two-rank all-reduce on host memory passed, with oneCCL {oneccl.version} over {ofi_choice}.
      It does not try GPU memory or the network.
    evidence: {seconds: ccl_rehearsal.seconds, providers: ofi_providers.working}
    fix: []

  - code: check-skipped
    variant: oneccl-missing
    summary: There is no oneCCL to rehearse with.
    source: a search of LD_LIBRARY_PATH, this Python's libraries and CCL_ROOT
    stage: collective
    severity: skipped
    when: ccl_used and not oneccl and not xpu_in_other_image
    message: >-
      No oneCCL was found, so libfabric was not asked and no all-reduce was rehearsed. The settings
      were judged for the newest known release.
    fix: Install torch's XPU wheel, which brings it, or add its folder to LD_LIBRARY_PATH.

  - code: check-skipped
    variant: rehearsal
    summary: The rehearsal needs oneCCL's C API and its ofi transport.
    source: oneCCL has had a C API since 2021.17
    stage: collective
    severity: skipped
    # torch_import is null in a launch, which never rehearses.
    when: >-
      ccl_used and launch.rehearse and torch_import and oneccl
      and not (oneccl.c_api and ccl_transport.libfabric)
    message: >-
      No all-reduce was rehearsed: {'the mpi transport needs mpirun' if oneccl.c_api else
      'this oneCCL lacks the C API that came with 2021.17'}.
    evidence: {found: oneccl.version, file: oneccl.folder}
    fix: Try the launch itself with a small model and CCL_LOG_LEVEL=info.
