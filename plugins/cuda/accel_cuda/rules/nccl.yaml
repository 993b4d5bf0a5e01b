# Launches on several cards. One rank gets none of these findings.
rules:
  - code: duplicate-gpu-ranks
    summary: A host has more ranks than cards, and NCCL refuses two ranks on one card.
    source: NCCL's user guide
    stage: collective
    severity: warning
    error_when: not launch.hosts_unknown
    # A launcher may show each rank only its own card. Ranks then compare UUIDs when they meet.
    when: >-
      launch.local_world_size > len(cuda.usable) > 0 and not (len(cuda.cards) == 1
      and env.CUDA_VISIBLE_DEVICES and (launch.rank != null or env.LOCAL_RANK))
      and (launch.engine == 'accel' or env.NCCL_MULTI_RANK_GPU_ENABLE != '1')
    message: >-
      {"Unless some run on other hosts, " if launch.hosts_unknown else ""}{launch.local_world_size}
      ranks on this host need a card each, and it shows {len(cuda.usable)}.
    evidence: {found: len(cuda.usable), needed: launch.local_world_size}
    fix:
      - when: cuda.installed >= launch.local_world_size and env.CUDA_VISIBLE_DEVICES
        text: Show the other cards with `export CUDA_VISIBLE_DEVICES={cuda.indices}`.
      - when: launch.container.gpus and launch.container.gpus != 'all'
        text: Give the container more cards, such as with `--gpus all`.
      - when: launch.container.kind == 'kubernetes'
        text: Raise `nvidia.com/gpu` under the container's resources.limits.
      - >-
        No more than {len(cuda.usable)} can start here: tensor and pipeline parallel sizes multiply.
        For a launch on several hosts, tell `accel doctor` with `--nodes`.

  - code: collective-backend-missing
    summary: The installed torch has CUDA but was built without NCCL.
    source: torch.distributed.is_nccl_available()
    stage: collective
    severity: error
    when: >-
      launch.world_size > 1 and torch.cuda and torch_import and not torch_import.error
      and 'nccl' not in torch_import.transports
    message: torch {torch.version} was built without NCCL.
    evidence: {found: torch_import.transports, needed: "'nccl'"}
    fix: Run on one card, or install a torch from download.pytorch.org.

  - code: nccl-ifname-matches-nothing
    summary: NCCL_SOCKET_IFNAME selects no interface that is up and has an address.
    source: NCCL's user guide; ncclFindInterfaces in its source
    stage: collective
    severity: error
    when: launch.world_size > 1 and nccl.selected == []
    message: >-
      NCCL_SOCKET_IFNAME is "{env.NCCL_SOCKET_IFNAME}", which selects no interface that is up and
      has an address.
    evidence: &interfaces
      variable: "'NCCL_SOCKET_IFNAME'"
      found: env.NCCL_SOCKET_IFNAME
      needed: interface_names.routed if launch.spans_hosts else nccl.interfaces
    fix: &choose-interface
      - when: launch.spans_hosts and interface_names.routed
        text: >-
          Name the one that reaches the other hosts, such as with
          `export NCCL_SOCKET_IFNAME={interface_names.routed[0]}`.
      - To let NCCL choose, run `unset NCCL_SOCKET_IFNAME`.

  - code: nccl-wrong-interface
    summary: Ranks span hosts, and NCCL_SOCKET_IFNAME selects only the loopback interface.
    source: NCCL's user guide
    stage: collective
    severity: error
    when: launch.spans_hosts and nccl.selected == ['lo']
    message: NCCL_SOCKET_IFNAME selects only the loopback interface, which reaches no other host.
    evidence: *interfaces
    fix: *choose-interface

  - code: shm-too-small
    summary: /dev/shm is too small for NCCL's segments, or smaller than NCCL's guide asks for.
    source: NCCL's user guide, on shared memory; the size of a segment in NCCL 2.7's warning
    stage: collective
    severity: warning
    error_when: shm.free < nccl.shm_needed
    when: launch.local_world_size > 1 and (shm.total < GiB or shm.free < nccl.shm_needed)
    message: >-
      /dev/shm has {size(shm.free)} free. NCCL's guide asks for 1 GiB{
      ", and these ranks need " + size(nccl.shm_needed) + " at the least" if nccl.shm_needed else ""}.
    evidence:
      file: "'/dev/shm'"
      found: size(shm.free)
      needed: size(GiB)
    fix:
      - when: system.container in ['docker', 'podman']
        text: Start the container with `--shm-size=2g` or `--ipc=host`.
      - when: system.container == 'kubernetes'
        text: "Mount an emptyDir with `medium: Memory` at /dev/shm."
      - when: system.container not in ['docker', 'podman', 'kubernetes']
        text: Delete what stale jobs left there, or run `sudo mount -o remount,size=2G /dev/shm`.
      - when: env.NCCL_SHM_DISABLE != '1'
        text: With no root and at some cost in speed, `export NCCL_SHM_DISABLE=1`.

  - code: p2p-unsupported
    summary: Some of the launch's cards cannot reach each other's memory.
    source: cuDeviceCanAccessPeer
    stage: collective
    severity: warning
    when: launch.local_world_size > 1 and nccl.no_peer
    message: >-
      Cards {nccl.no_peer} have no peer access. NCCL then goes through host memory, which is
      slower, and an engine's own all-reduce may fail.
    evidence: {found: nccl.no_peer}
    fix:
      - when: launch.engine in ['vllm', 'sglang']
        text: Launch with `--disable-custom-all-reduce`.
      - Pipeline parallelism sends far less between cards than tensor parallelism does.

  - code: nccl-gid-index-set
    summary: NCCL_IB_GID_INDEX is set, though NCCL now finds the right index for each host.
    source: NCCL's user guide, on RoCE
    stage: collective
    severity: warning
    when: launch.spans_hosts and env.NCCL_IB_GID_INDEX
    versions: {nccl.version: ">=2.21"}
    message: NCCL_IB_GID_INDEX is set, which overrides the index that NCCL finds for each host.
    evidence: {variable: "'NCCL_IB_GID_INDEX'", found: env.NCCL_IB_GID_INDEX}
    fix: Run `unset NCCL_IB_GID_INDEX`.

  - code: nccl-transport-disabled
    summary: A debugging variable turns off peer access that the cards have.
    source: NCCL's user guide, on debugging variables
    stage: collective
    severity: warning
    when: launch.local_world_size > 1 and env.NCCL_P2P_DISABLE == '1' and nccl.no_peer == []
    message: NCCL_P2P_DISABLE is 1, so cards that have peer access go through host memory.
    evidence: {variable: "'NCCL_P2P_DISABLE'", found: env.NCCL_P2P_DISABLE}
    fix: Unless it works around a hang, run `unset NCCL_P2P_DISABLE`.

variables:
  - library: NCCL
    source: NCCL's user guide, and the parameters in its source of June 2026
    stage: collective
    when: launch.world_size > 1
    version: nccl.version
    prefixes: [NCCL_]
    # NCCL reads a word as 0, or ignores it, and carries on.
    severity: warning
    values:
      - {name: NCCL_DEBUG, choices: [NONE, VERSION, WARN, INFO, ABORT, TRACE], example: WARN}
      - {name: NCCL_SOCKET_FAMILY, pattern: "AF_INET6?", expected: AF_INET or AF_INET6}
      - name: NCCL_P2P_LEVEL
        pattern: "(?i)LOC|NVL|NVB|C2C|PIX|PXB|P2C|PXN|PHB|SYS|[0-9]+"
        expected: a distance such as LOC, NVL, PIX, PXB, PHB or SYS
      - {name: NCCL_P2P_DISABLE, choices: ["0", "1"]}
      - {name: NCCL_SHM_DISABLE, choices: ["0", "1"]}
      - {name: NCCL_IB_DISABLE, choices: ["0", "1"]}
      - {name: NCCL_CUMEM_ENABLE, choices: ["0", "1"], versions: ">=2.18"}
      - {name: NCCL_CUMEM_HOST_ENABLE, choices: ["0", "1"], versions: ">=2.23"}
      - {name: NCCL_NVLS_ENABLE, choices: ["0", "1", "2"], versions: ">=2.17"}
      - {name: NCCL_IB_TIMEOUT, minimum: 0}
      - {name: NCCL_IB_GID_INDEX, minimum: -1}
      - {name: NCCL_SOCKET_NTHREADS, minimum: 1}
      - {name: NCCL_NSOCKS_PERTHREAD, minimum: 1}
    # The names that launch scripts set, and each real name that is a letter or two from one.
    known: [
      NCCL_ALGO, NCCL_ASYNC_ERROR_HANDLING, NCCL_BLOCKING_WAIT, NCCL_BUFFSIZE, NCCL_COLLNET_ENABLE,
      NCCL_COMM_BLOCKING, NCCL_COMM_ID, NCCL_CONF_FILE, NCCL_CROSS_NIC, NCCL_DEBUG_FILE,
      NCCL_DEBUG_SUBSYS, NCCL_DMABUF_ENABLE, NCCL_GRAPH_FILE, NCCL_HOME, NCCL_HOSTID,
      NCCL_IB_ADAPTIVE_ROUTING, NCCL_IB_HCA, NCCL_IB_PCI_RELAXED_ORDERING,
      NCCL_IB_QPS_PER_CONNECTION, NCCL_IB_RETRY_CNT, NCCL_IB_SL, NCCL_IB_TC,
      NCCL_IGNORE_CPU_AFFINITY, NCCL_IGNORE_DISABLED_P2P, NCCL_LAUNCH_MODE, NCCL_MAX_NCHANNELS,
      NCCL_MIN_NCHANNELS, NCCL_MNNVL_ENABLE, NCCL_MULTI_RANK_GPU_ENABLE,
      NCCL_NET, NCCL_NET_GDR_LEVEL, NCCL_NET_GDR_READ,
      NCCL_NET_PLUGIN, NCCL_NTHREADS, NCCL_NVB_DISABLE, NCCL_NVTX_DISABLE, NCCL_PROTO,
      NCCL_PXN_DISABLE, NCCL_RAS_ENABLE, NCCL_RMA_DISABLE, NCCL_SOCKET_IFNAME, NCCL_TOPO_DUMP_FILE,
      NCCL_TOPO_FILE, NCCL_TUNER_PLUGIN, NCCL_VERSION,
    ]
