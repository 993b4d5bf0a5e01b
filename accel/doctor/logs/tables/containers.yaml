# Docker and Kubernetes, before the engine starts. docs/explain.md describes the format.
signatures:
  - code: device-node-missing
    source: Docker
    match: "error gathering device information while adding custom device {path}"
    summary: The container is given a device node that the host does not have.
    detail: It is {path}.
    fix: Compare it with `ls /dev/dri /dev/kfd` on the host. WSL2 has /dev/dxg in their place, and Docker Desktop has none.
  - code: container-daemon-unreachable
    source: Docker
    match: [Cannot connect to the Docker daemon, permission denied while trying to connect to the Docker]
    summary: Docker does not run, or this user may not use it.
    fix: Start it, and join the docker group.
  - code: image-unavailable
    source: Docker and Kubernetes
    match: [pull access denied for, no matching manifest for, "manifest unknown", ErrImagePull]
    summary: The image cannot be pulled under that name and tag, or for this processor.
    fix: Check the tag and its platforms in the registry, and log in if it is private.
  - {code: port-in-use, source: Docker, match: port is already allocated}
  - code: too-few-devices
    source: Kubernetes' scheduler
    match: "Insufficient <nvidia.com|amd.com|gpu.intel.com>/"
    fix: Ask for fewer GPUs, or see with `kubectl describe node` whether the device plugin offers any.
  - code: killed-from-outside
    source: the kubelet and Slurm
    match: ["failed <startup|liveness> probe, will be restarted", DUE TO TIME LIMIT]
    explains: [process-killed]
    candidates: [{code: load-timed-out, when: "matches(text, 'probe')"}]
