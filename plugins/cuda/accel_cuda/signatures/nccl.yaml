# NCCL, peer access and kernels at work. docs/explain.md describes the format.
signatures:
  - code: shm-too-small
    source: NCCL's shared-memory transport
    match:
      - Error while creating shared memory segment
      - failed to extend /dev/shm/nccl
      - "Call to posix_fallocate failed: No space left"
    explains: [nccl-system-error, disk-full]
  - code: duplicate-gpu-ranks
    source: NCCL
    versions: ">=2.5"
    match: [Duplicate GPU detected, Multiple Ranks are using the same GPU]
    summary: Two ranks are on one GPU.
    check: Count the ranks on the host against `nvidia-smi -L`.
    fix: >-
      Start no more ranks than there are GPUs, and call torch.cuda.set_device(LOCAL_RANK) in each
      before its first collective.
    candidates: [{code: too-few-devices, when: "launch.engine"}]
  - code: nccl-ifname-matches-nothing
    source: NCCL's bootstrap
    match:
      - no socket interface found
      - "NET/Socket : no interface found"
      - No usable listening interface found
    summary: NCCL found no network interface that NCCL_SOCKET_IFNAME allows.
    detail: It is set to {interface.name}.
    check: Compare NCCL_SOCKET_IFNAME with `ip -br addr`.
    fix: Set NCCL_SOCKET_IFNAME to one that `ip -br addr` lists on that node, or unset it.
    explains: [nccl-system-error]
  - code: nccl-ifname-matches-nothing
    source: NCCL's sockets
    match: with family {:int} is neither AF_INET
    detail: It is set to {interface.name}.
  - code: nccl-wrong-interface
    source: NCCL's user guide
    summary: >-
      NCCL chose an interface, such as a container bridge, that does not reach the other nodes.
    check: With NCCL_DEBUG=INFO, the `Bootstrap` line names an interface that the peers cannot reach.
    fix: >-
      On every node, set NCCL_SOCKET_IFNAME to the interface that `ip route get PEER_ADDRESS` shows.
  - code: nccl-connect-failed
    kind: symptom
    source: NCCL's sockets
    match:
      - "socket<Start|Poll>Connect<:| to> ...<failed|exceeded|returned>"
      - NCCL WARN Connect to ... failed
    when: not matches(before, 'INFO')
    summary: NCCL could not connect to a peer.
    candidates: [nccl-wrong-interface, peer-unreachable, rank-failed-elsewhere]
    relays: true
    fix: NCCL_DEBUG=INFO shows the interface that each rank chose.
    explains: [nccl-system-error]
  - code: memlock-too-low
    source: NCCL's InfiniBand transport
    match: "Call to ibv_<reg_mr|reg_dmabuf_mr|create_cq|create_qp>... Cannot allocate memory"
    summary: InfiniBand cannot pin memory under the process's limit.
    check: "`ulimit -l` where the job runs is not unlimited."
    fix: Run `ulimit -l unlimited`, or start the container with `--ulimit memlock=-1`.
    explains: [nccl-system-error]
  - code: nccl-infiniband-misconfigured
    source: NCCL's InfiniBand transport
    match:
      - Call to ibv_modify_qp failed
      - "NET/IB: Got completion <from peer|with error>"
    when: not matches(before, 'INFO')
    summary: InfiniBand or RoCE does not carry traffic between the nodes.
    check: Launch with NCCL_IB_DISABLE=1. If that works, this is it.
    fix: >-
      Check NCCL_IB_HCA, and unset NCCL_IB_GID_INDEX from NCCL 2.21. NCCL_IB_DISABLE=1 confirms it,
      at lower speed.
    explains: [nccl-system-error, collective-timeout]
    candidates: [rank-failed-elsewhere]
  - code: nccl-nvls-unavailable
    source: NCCL
    versions: ">=2.27"
    match: Failed to bind NVLink SHARP (NVLS) Multicast memory
    summary: NVLink multicast does not work on this host.
    check: Launch with NCCL_NVLS_ENABLE=0. If that works, this is it.
    fix: Restart Fabric Manager, or launch with NCCL_NVLS_ENABLE=0.
    explains: [nccl-cuda-error]
  - code: p2p-unsupported
    source: the CUDA runtime, error 217, and NCCL
    match: &no-peer-access
      - peer access is not supported between these two devices
      - cudaErrorPeerAccessUnsupported
      - failed to peer with device
    when: not in_warning and not matches(after, 'silence this warning') or matches(before, 'NCCL WARN')
    summary: The GPUs cannot reach each other's memory, as is usual for GeForce cards.
    check: Launch with NCCL_P2P_DISABLE=1. If that works, this is it.
    fix_for:
      torch: &no-p2p Run `export NCCL_P2P_DISABLE=1`.
      deepspeed: *no-p2p
      tgi: *no-p2p
      llama.cpp: Build it with GGML_CUDA_NO_PEER_COPY=ON.
    fix: Launch with `--disable-custom-all-reduce`. If NCCL fails as well, set NCCL_P2P_DISABLE=1.
    explains: [nccl-cuda-error]
  - code: p2p-unsupported
    kind: hint
    source: SGLang, which goes on without its own all-reduce
    match: *no-peer-access
    when: in_warning or matches(after, 'silence this warning')
  - code: nccl-system-error
    kind: symptom
    source: NCCL and torch, on ncclSystemError
    match: [unhandled system error, "ncclSystemError:"]
    summary: A system call failed inside NCCL.
    candidates: [shm-too-small, nccl-wrong-interface, memlock-too-low]
    relays: true
    fix: Run it again with NCCL_DEBUG=WARN, which prints the call.
  - code: nccl-cuda-error
    kind: symptom
    source: NCCL and torch, on ncclUnhandledCudaError
    match: [unhandled cuda error, "ncclUnhandledCudaError:"]
    summary: A CUDA call failed inside NCCL.
    candidates: [p2p-unsupported, driver-too-old, gpu-memory-in-use]
    relays: true
    fix: Run it again with NCCL_DEBUG=WARN, which prints the call.
  - code: nccl-invalid-usage
    kind: symptom
    source: NCCL and torch, on ncclInvalidUsage
    match: [invalid usage (run with NCCL_DEBUG, "invalid usage, NCCL version", "ncclInvalidUsage:"]
    summary: NCCL refused the way that it was called.
    candidates: [duplicate-gpu-ranks, {code: driver-too-old, likely: "launch.engine == 'vllm'"}]
    relays: true
    fix: Run it again with NCCL_DEBUG=WARN, which prints the reason.
  - code: peer-lost
    kind: symptom
    source: NCCL, ncclRemoteError
    match: [remote process exited or there was a network error, Connection closed by remote peer]

  # Kernels at work.
  - code: device-out-of-memory
    kind: symptom
    source: cuBLAS, NCCL and the CUDA runtime, error 2
    match:
      - CUBLAS_STATUS_ALLOC_FAILED
      - cudaErrorMemoryAllocation
      - CUDA_ERROR_OUT_OF_MEMORY
      - Failed to CUDA calloc
    explains: [nccl-cuda-error]
  - code: gpu-hardware-fault
    source: cudaError_t and CUresult
    summary: The GPU's memory, power or link has a fault.
    check: "`sudo dmesg | grep Xid`: 48, 63, 64, 74, 79, 94 and 95 are the hardware's."
    fix: Reset the GPU or reboot. If it comes back, check its power and seating, or have it replaced.
    explains: [kernel-fault, nccl-cuda-error, collective-timeout]
  - code: kernel-fault
    kind: symptom
    source: the CUDA runtime, errors 700, 710, 715 and 719
    match:
      - an illegal <memory access|instruction> was encountered
      - <device-side assert triggered|unspecified launch failure>
    summary: A kernel faulted, and the traceback may point at a later call.
    candidates:
      - {code: index-out-of-range, when: "matches(text, 'assert')"}
      - kernel-bug
      - {code: p2p-unsupported, when: launch.has_peers}
      - gpu-hardware-fault
    fix: Run it again with CUDA_LAUNCH_BLOCKING=1, and without graphs, to find the kernel.
    explains: [nccl-cuda-error, collective-timeout]
  - code: gpu-hardware-fault
    source: the kernel module's Xid catalogue
    match: &xid "NVRM: Xid (PCI:{}:{}:{}):"
    status: [48, 63, 64, 74, 94, 95]
  - {code: kernel-fault, kind: symptom, source: the kernel module's Xid catalogue, match: *xid, status: [13, 31, 43]}
  - code: gpu-reset
    kind: symptom
    source: the kernel module's Xid catalogue
    match: *xid
    status: [8, 62, 109, 119, 120]
    summary: The GPU or its firmware stopped answering.
    candidates: [driver-state-broken, gpu-hardware-fault]
    fix: Try another driver release.
