# Processes that cannot find each other. docs/explain.md describes the format.
signatures:
  - code: gloo-wrong-interface
    source: gloo
    match:
      - connectFullMesh failed ... <remote=[127.|connect [127.>
      - "Unable to find <address|interface> for:"
    summary: Gloo uses an interface that the other nodes cannot reach, or that does not exist.
    check: The address after `remote=` is not one that the other nodes can reach.
    fix: >-
      On every node, set GLOO_SOCKET_IFNAME (and, for vLLM, VLLM_HOST_IP) to the interface that
      `ip route get PEER_ADDRESS` shows.
    explains: [peer-lost, collective-timeout, rendezvous-unreachable]
  - code: gloo-wrong-interface
    kind: hint
    source: torch's ProcessGroupGloo
    match: Unable to resolve hostname to a (local) address
  - code: rendezvous-unreachable
    source: torch's TCPStore
    match:
      - "Error: The client socket has <timed out|failed to connect>"
      - Timed out after {:int} seconds waiting for clients
      - "Rendezvous<Connection|Timeout>Error"
      - "DistStoreError: <Socket Timeout|wait timeout>"
    kind: symptom
    summary: The ranks did not all reach the rendezvous.
    candidates: [peer-unreachable, rank-failed-elsewhere]
    relays: true
    fix: Check that every node has the same master address, port and node count.
  - code: peer-unreachable
    source: connect(2)
    summary: A wrong address or a firewall keeps the nodes apart.
    check: "`nc -vz ADDRESS PORT` from the other node, while the launch waits."
    fix: >-
      From each node, try the address in the message with `nc -vz ADDRESS PORT`. Collectives use
      random ports.
  - code: rank-failed-elsewhere
    source: torch.distributed
    summary: Another rank failed or never started, and this one only noticed.
    check: Another rank's log has an earlier error.
    fix: Run `accel explain` on the other ranks' and nodes' logs; the earliest error is the cause.
  - code: gloo-connect-failed
    kind: symptom
    source: gloo
    match: connectFullMesh failed
    summary: Gloo could not connect the ranks.
    candidates: [gloo-wrong-interface, peer-unreachable, rank-failed-elsewhere]
    fix: The address after `remote=` is the one that a peer announced.
  - code: peer-lost
    kind: symptom
    source: gloo and torch's TCPStore
    match:
      - "] Connection <closed|reset> by peer"
      - "Read error ... Connection reset by peer"
      - "DistNetworkError: <Connection reset|Broken pipe|failed to recv>"
    summary: A peer closed its connection.
    relays: true
    fix: Run `accel explain` on the other ranks' and nodes' logs; the earliest error is the cause.
    candidates: [rank-failed-elsewhere, peer-unreachable]
  - code: collective-timeout
    kind: symptom
    source: torch.distributed and gloo
    match:
      - Watchdog caught collective operation timeout
      - "Timed out waiting {:int}ms for <recv|send> operation"
    summary: A collective waited for a rank until its time ran out.
    candidates: [rank-failed-elsewhere, peer-unreachable]
    relays: true
    fix: "`py-spy dump` on each rank shows which one is not in the collective."

  - code: worker-stalled
    kind: hint
    source: vLLM
    match: [No available shared memory broadcast block found in, No available block found in]
    summary: A worker has not answered for a minute, as during a long compile or a hung collective.
    fix: >-
      If the log ends here, run `py-spy dump` on a worker, and try --disable-custom-all-reduce. The
      size of /dev/shm is not the cause.
  - code: ray-node-address-mismatch
    source: vLLM on Ray
    match:
      - "No available node types can fulfill resource request ... node:"
      - Every node should have a unique IP address
    summary: The engine and Ray know a node by different addresses, as on a host with several interfaces.
    check: Compare the `node:` address in the log with those that `ray list nodes` shows.
    fix: On each node, set VLLM_HOST_IP to the address that `ray start --node-ip-address` was given.
    explains: [too-few-devices]
    candidates: [too-few-devices]
  - code: ray-placement-waits
    kind: symptom
    source: vLLM on Ray
    match: [Waiting for creating a placement group, Cannot provide a placement group of, No available node types can fulfill]
    summary: Ray cannot find the devices that the launch asks for.
    candidates: [too-few-devices, ray-node-address-mismatch]
    fix: "`ray status` shows the GPUs that the cluster has, and those in use."
  - code: ray-unreachable
    kind: symptom
    source: Ray
    match: ["<Failed to|Unable to> connect to GCS", Could not find any running Ray instance]
    summary: Ray's head does not answer.
    candidates: [peer-unreachable, rank-failed-elsewhere]
    relays: true
    fix: Check the address given to `ray start --address`, and that the head still runs.
  - code: host-name-unresolved
    source: getaddrinfo(3), as torch prints it
    match: "Error: ... network addresses of ... cannot be retrieved"
    summary: The master's host name does not resolve.
    check: "`getent hosts NAME` prints nothing."
    fix: Give MASTER_ADDR as an address, or put the name in /etc/hosts on every node.
    explains: [rendezvous-unreachable]
  - code: collective-backend-missing
    source: torch.distributed
    match: "Distributed package doesn't have {} built in"
    summary: The installed torch lacks that collective library, as its CPU, Windows and macOS builds do.
    check: "`torch.distributed.is_backend_available(NAME)` is false."
    fix: Install the build of torch for your device, on Linux; or use the gloo backend.
    candidates: [torch-build-lacks-accelerator, platform-unsupported]
