# The names and values that oneCCL, libfabric, Level Zero and the SYCL runtime accept.
variables:
  - library: oneCCL
    source: uxlfoundation/oneCCL, src/common/env, up to 2021.14; the binaries of 2021.17 and 2022.1
    stage: collective
    when: ccl_used
    version: oneccl.version
    prefixes: [CCL_]
    values:
      - {name: CCL_ATL_TRANSPORT, choices: [ofi, mpi], example: ofi}
      - {name: CCL_ATL_SHM, choices: &switch ["0", "1"]}
      - {name: CCL_ATL_HMEM, choices: *switch}
      - {name: CCL_WORKER_OFFLOAD, choices: *switch}
      - {name: CCL_WORKER_WAIT, choices: *switch}
      - {name: CCL_OP_SYNC, choices: *switch}
      - name: CCL_ZE_IPC_EXCHANGE
        versions: "<2021.12"
        choices: &exchanges [sockets, drmfd, pidfd, none]
      - {name: CCL_ZE_IPC_EXCHANGE, versions: ">=2021.12, <=2021.14", choices: [sockets, drmfd, pidfd]}
      - {name: CCL_ZE_IPC_EXCHANGE, versions: ">2021.14", choices: *exchanges}
      - {name: CCL_PROCESS_LAUNCHER, versions: "<2021.14", choices: [hydra, torch, pmix, none]}
      - {name: CCL_PROCESS_LAUNCHER, versions: ">=2021.14", choices: [hydra, torchrun, pmix, none]}
      # oneCCL reads what is not a number as 0, which is wrong rather than fatal for these two.
      - {name: CCL_LOCAL_RANK, minimum: 0, severity: warning}
      - {name: CCL_KVS_CONNECTION_TIMEOUT, versions: ">=2021.14", minimum: 1, severity: warning}
      - {name: CCL_LOCAL_SIZE, minimum: 1}
      - {name: CCL_WORKER_COUNT, minimum: 1, example: "1"}
      - {name: CCL_KVS_MODE, versions: ">=2021.13, <=2021.14", choices: [pmi, mpi]}
      - name: CCL_KVS_MODE
        versions: ">2021.14, <2022"
        choices: [pmi, mpi, pmix_ofi, pmix_ofi_shm]
      - {name: CCL_KVS_MODE, versions: ">=2022", choices: [pmi, mpi, pmix_ofi, pmix_ofi_shm, occp]}
      - {name: CCL_LOG_LEVEL, choices: [error, warn, info, debug, trace]}
      - name: CCL_PLUGIN
        versions: ">=2021.17"
        pattern: ONECCL_(PLUGIN_ANY|LEGACY|LEGACY_CPU|NULL)
        expected: ONECCL_LEGACY or ONECCL_LEGACY_CPU, in capitals
    known: [
      CCL_ALLGATHER, CCL_ALLGATHERV, CCL_ALLREDUCE, CCL_ALLTOALL, CCL_ALLTOALLV, CCL_ATL_CACHE,
      CCL_ATL_MPI, CCL_ATL_RMA, CCL_ATL_SYNC_COLL, CCL_BARRIER, CCL_BCAST, CCL_BROADCAST,
      CCL_CONFIGURATION, CCL_CONFIGURATION_PATH, CCL_DG2_ALLREDUCE, CCL_DRMFD_DEV_RENDER_DIR_PATH,
      CCL_DRMFD_DEV_RENDER_SUFFIX, CCL_ENABLE_SYCL_KERNELS, CCL_FUSION, CCL_ITT_LEVEL,
      CCL_KERNEL_PATH, CCL_KVS_IFACE, CCL_LOG_FILE, CCL_MNIC, CCL_MNIC_COUNT, CCL_MNIC_NAME,
      CCL_MPI_LIBRARY_PATH, CCL_OFI_LIBRARY_PATH, CCL_PMIX_LIBRARY_PATH, CCL_RECV, CCL_REDUCE,
      CCL_REDUCE_SCATTER, CCL_ROOT, CCL_SEND, CCL_TOPO_FABRIC_VERTEX_CONNECTION_CHECK,
      CCL_TOPO_P2P_ACCESS, CCL_UMF_LIBRARY_PATH, CCL_WORKER_AFFINITY, CCL_WORKER_MEM_AFFINITY,
      CCL_ZE_CACHE_OPEN_IPC_HANDLES, CCL_ZE_ENABLE, CCL_ZE_LIBRARY_PATH,
    ]

  - library: libfabric
    source: ofiwg/libfabric, src/fabric.c and the manual pages of its providers
    stage: collective
    when: ccl_used
    prefixes: [FI_]
    severity: warning
    values:
      - {name: FI_SHM_TX_SIZE, minimum: 1, example: "1024"}
      - {name: FI_SHM_RX_SIZE, minimum: 1, example: "1024"}
      - {name: FI_LOG_LEVEL, choices: [warn, trace, info, debug]}
    known: [
      FI_LOG_PROV, FI_LOG_SUBSYS, FI_MR_CACHE_MONITOR, FI_NET_IFACE, FI_PROVIDER, FI_PROVIDER_PATH,
      FI_SHM_DISABLE_CMA, FI_SOCKETS_IFACE, FI_TCP_IFACE, FI_TCP_RX_SIZE, FI_TCP_TX_SIZE,
      FI_UDP_IFACE, FI_VERBS_IFACE,
    ]

  - library: Level Zero
    source: the Level Zero specification, on environment variables
    stage: driver
    prefixes: [ZE_, ZES_]
    severity: warning
    values:
      - name: ZE_FLAT_DEVICE_HIERARCHY
        pattern: FLAT|COMPOSITE|COMBINED
        expected: FLAT, COMPOSITE or COMBINED, in capitals
        example: FLAT
      - name: ZE_AFFINITY_MASK
        pattern: '(?:\s*[0-9]+(?:\.[0-9]+){0,2}\s*(?:,(?!$)|$))*'
        expected: numbers of devices with commas between them, such as 0,1
      - {name: ZE_ENABLE_PCI_ID_DEVICE_ORDER, choices: *switch}
    known: [
      ZE_ENABLE_ALT_DRIVERS, ZE_ENABLE_LOADER_DEBUG_TRACE, ZE_ENABLE_TRACING_LAYER,
      ZE_ENABLE_VALIDATION_LAYER, ZE_SHARED_FORCE_DEVICE_ALLOC, ZES_ENABLE_SYSMAN,
    ]

  - library: the SYCL runtime
    source: intel/llvm, sycl/doc/EnvironmentVariables.md; the Level Zero adapter's source
    stage: settings
    prefixes: [SYCL_, UR_, ONEAPI_]
    severity: warning
    values:
      - {name: SYCL_CACHE_PERSISTENT, choices: *switch, severity: error}
      - {name: UR_L0_USE_IMMEDIATE_COMMANDLISTS, minimum: 0}
      - {name: SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS, minimum: 0}
      - {name: UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS, choices: *switch}
    known: [ONEAPI_DEVICE_SELECTOR, ONEAPI_ROOT, SYCL_CACHE_DIR, SYCL_DEVICE_FILTER]

rules:
  - code: env-value-invalid
    variant: tile-mask
    summary: ZE_AFFINITY_MASK names tiles, which only the COMPOSITE hierarchy has.
    source: the Level Zero specification, on the affinity mask
    stage: driver
    severity: warning
    when: >-
      matches(env.ZE_AFFINITY_MASK, '[0-9]\\.[0-9]') and env.ZE_FLAT_DEVICE_HIERARCHY != 'COMPOSITE'
    message: >-
      ZE_AFFINITY_MASK={env.ZE_AFFINITY_MASK} names tiles of a card, but outside the COMPOSITE
      hierarchy each tile is a device with a number of its own.
    evidence: {variable: "'ZE_AFFINITY_MASK'", found: env.ZE_AFFINITY_MASK}
    fix: Run `export ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE`, or give plain numbers.

  - code: sycl-cache-persistent
    summary: The SYCL runtime's disk cache is on, which is reported to crash.
    source: intel/llvm, issue 22853
    stage: settings
    severity: warning
    when: env.SYCL_CACHE_PERSISTENT == '1'
    message: SYCL_CACHE_PERSISTENT is 1, with which recent SYCL runtimes are reported to crash.
    evidence: {variable: "'SYCL_CACHE_PERSISTENT'", found: env.SYCL_CACHE_PERSISTENT}
    fix: Run `unset SYCL_CACHE_PERSISTENT`.

  - code: env-has-no-effect
    variant: device-filter
    summary: SYCL_DEVICE_FILTER has been replaced by ONEAPI_DEVICE_SELECTOR.
    source: intel/llvm, sycl/doc/EnvironmentVariables.md
    stage: settings
    severity: warning
    when: env.SYCL_DEVICE_FILTER
    message: Current SYCL runtimes do not read SYCL_DEVICE_FILTER.
    evidence: {variable: "'SYCL_DEVICE_FILTER'", found: env.SYCL_DEVICE_FILTER}
    fix: Run `unset SYCL_DEVICE_FILTER`, and select devices with ONEAPI_DEVICE_SELECTOR.

  - code: env-has-no-effect
    variant: command-lists
    summary: The old and the new name for immediate command lists disagree, and the new one wins.
    source: the source of the Level Zero adapter in oneapi-src/unified-runtime
    stage: settings
    severity: warning
    when: >-
      env.UR_L0_USE_IMMEDIATE_COMMANDLISTS and env.SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS
      not in [null, env.UR_L0_USE_IMMEDIATE_COMMANDLISTS]
    message: >-
      SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS is overruled by
      UR_L0_USE_IMMEDIATE_COMMANDLISTS={env.UR_L0_USE_IMMEDIATE_COMMANDLISTS}.
    evidence: {found: env.SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS}
    fix: Run `unset SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS`.

  - code: env-has-no-effect
    variant: dg2-allreduce
    summary: CCL_DG2_ALLREDUCE is not a variable of oneCCL's own releases.
    source: the source of oneCCL 2021.14, and the binary of 2022.1
    stage: collective
    severity: info
    when: ccl_used and env.CCL_DG2_ALLREDUCE != null
    message: No release of oneCCL itself reads CCL_DG2_ALLREDUCE, which ipex-llm's scripts set.
    evidence: {variable: "'CCL_DG2_ALLREDUCE'", found: env.CCL_DG2_ALLREDUCE}
    fix: Run `unset CCL_DG2_ALLREDUCE`, unless you run ipex-llm's own build of oneCCL.

  - code: env-has-no-effect
    variant: too-new
    summary: The installed oneCCL is older than a variable that is set.
    source: uxlfoundation/oneCCL, src/common/env, tags 2021.12 to 2021.14
    stage: collective
    severity: info
    for_each: >-
      [['CCL_KVS_MODE', '2021.13'], ['CCL_KVS_CONNECTION_TIMEOUT', '2021.14'],
      ['CCL_PLUGIN', '2021.17']]
    when: ccl_used and item[0] in env and in_range(oneccl.version, '<' + item[1])
    message: oneCCL reads {item[0]} from {item[1]} on, and this is {oneccl.version}.
    evidence: {variable: "item[0]", found: oneccl.version, needed: "item[1]"}
    fix: Run `unset {item[0]}`.
