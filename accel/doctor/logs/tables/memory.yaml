# Memory, and the host's other limits. docs/explain.md describes the format.
signatures:
  # Device memory.
  - code: weights-do-not-fit
    source: torch's caching allocators
    match: &out-of-memory
      - out of memory. Tried to allocate {asked:size}
      - "OutOfMemoryError: {} out of memory"
    when: loading
    summary: The device ran out of memory while the weights were being loaded.
    detail: It holds {size(capacity.bytes)}, and the request that failed was for {size(asked)}.
    check: Compare the size of the weight files with the device's memory.
    fix_for:
      ollama: Use a smaller model or quantization, or keep some layers on the CPU with a lower num_gpu.
      llama.cpp: Use a smaller quantization, or keep layers on the CPU with --n-gpu-layers or --n-cpu-moe.
      torch: &plain-torch Load it in 16 bits or quantized, or spread it with `device_map="auto"`.
      deepspeed: *plain-torch
    fix: >-
      Use a quantized checkpoint, a smaller model, or more devices (--tensor-parallel-size).
      Allocator settings and a shorter context do not shrink weights. `accel plan MODEL` gives the sizes.
      For a mixture of experts, `accel serve --n-cpu-moe auto` keeps experts in host memory.
    candidates: [{code: gpu-memory-in-use, when: "not held"}]
  - code: weights-do-not-fit
    source: llama.cpp and ollama
    match:
      - "error loading model: unable to allocate {buffer} buffer"
      - "error loading model: failed to allocate buffer"
    when: not matches(buffer, '^CPU|_Host')
    candidates: [gpu-memory-in-use]
  - code: weights-do-not-fit
    source: transformers' bitsandbytes quantizers
    match: Some modules are dispatched on the CPU or the disk
    candidates: [gpu-memory-in-use]

  - code: pipeline-stage-imbalance
    source: torch's caching allocators, with vLLM's or SGLang's report of loaded weights
    match: *out-of-memory
    when: >-
      (stages.count > 1 and (loading or not running) or loading and not stages)
      and loaded.bytes * 2 < (held.bytes or capacity.bytes)
    summary: >-
      One pipeline stage ran out of memory while loading, and others hold little: the layers are
      split unevenly. This is not fragmentation.
    detail: >-
      It filled {size(held.bytes or capacity.bytes)}, and another stage loaded {size(loaded.bytes)}.
    fix: >-
      Give each stage its share: VLLM_PP_LAYER_PARTITION (SGLang: SGLANG_PP_LAYER_PARTITION) takes
      one layer count a stage, joined by commas. `accel plan MODEL --pipeline-parallel-size N`
      prints a split by bytes.
    explains: [weights-do-not-fit, activations-do-not-fit]

  - code: activations-do-not-fit
    source: torch's caching allocators
    match: *out-of-memory
    when: running and not loading
    summary: The weights fit, but too little memory was left to run a batch.
    check: Launch with a short context and one sequence. If that works, this is it.
    fix_for:
      sglang: Lower --mem-fraction-static, --chunked-prefill-size or --cuda-graph-max-bs.
      tgi: Lower --max-batch-prefill-tokens or --max-total-tokens.
      ollama: Lower num_ctx, num_batch or OLLAMA_NUM_PARALLEL, or keep memory free with OLLAMA_GPU_OVERHEAD.
      llama.cpp: Lower --ctx-size, --ubatch-size or --n-gpu-layers.
      torch: &smaller-batches Use smaller batches or shorter sequences, and no gradients for inference.
      deepspeed: *smaller-batches
    fix: >-
      Leave more room: lower --gpu-memory-utilization (SGLang: --mem-fraction-static), or run less
      at once with --max-num-seqs, --max-num-batched-tokens or --max-model-len.
    candidates: [{code: weights-do-not-fit, when: "not loaded"}, {code: gpu-memory-in-use, when: "not held"}]
  - code: activations-do-not-fit
    source: TGI, vLLM and llama.cpp
    match:
      - Not enough memory to handle {:int} prefill tokens
      - out of memory occurred when warming up
      - failed to allocate compute <buffers|pp buffers>
    candidates: [kv-cache-too-small, weights-do-not-fit]

  - code: gpu-memory-in-use
    source: torch's caching allocators
    versions: ">=2.1"
    match: >-
      total <capacity|capacty> of {total:size} of which {free:size} is free ...
      {own:size} is allocated by PyTorch, ... {spare:size} is reserved
    when: >-
      (total - free - own - spare) * 3 > total and not (total - free - own_process.bytes) * 3 < total
    summary: Much of the device's memory is held outside this job, most likely by another process.
    detail: Of {size(total)}, {size(total - free - own - spare)} is neither free nor torch's.
    check: "`nvidia-smi`, `xpu-smi` or `rocm-smi` shows memory in use before the launch."
    fix: >-
      Stop the other process (often a worker left from an earlier launch), or choose another device.
    fix_for:
      vllm: >-
        Stop the other process (often a worker left from an earlier launch), choose another device,
        or lower --gpu-memory-utilization to what is free.
    explains: [weights-do-not-fit, activations-do-not-fit, pipeline-stage-imbalance]
  - code: gpu-memory-in-use
    source: vLLM and SGLang
    match:
      - on startup is less than desired GPU memory utilization
      - "Error: The memory capacity is unbalanced"
      - Error in memory profiling. Initial free memory
    candidates: [{code: engine-bug, when: "'profiling' in text"}]

  - code: kv-cache-too-small
    source: vLLM
    versions: ">=0.2"
    match:
      - is larger than the maximum number of tokens that can be stored in KV cache ({fits:int}
      - larger than the maximum number of tokens that
      - which is larger than the available KV cache memory
      - the estimated maximum model length is {fits:int}
    summary: The memory left after the weights cannot hold one sequence of the full length.
    check: Launch with a context of 2048. If that works, this is it.
    advice: Launch with `--max-model-len {fits}` or less.
    fix_for:
      sglang: Raise --mem-fraction-static, or use smaller weights or more devices.
      ollama: Lower num_ctx or OLLAMA_NUM_PARALLEL, or set OLLAMA_KV_CACHE_TYPE=q8_0.
      llama.cpp: Lower --ctx-size, whose default may be the model's whole context, or use `--cache-type-k q8_0`.
    fix: >-
      Shorten the context, raise --gpu-memory-utilization, or use smaller weights or more devices.
  - code: kv-cache-too-small
    source: vLLM, SGLang and llama.cpp
    match:
      - No available memory for the cache blocks
      - Not enough memory. Please try to increase --mem-fraction-static
      - failed to allocate buffer for kv cache
    explains: [device-out-of-memory]
    candidates: [weights-do-not-fit, gpu-memory-in-use]

  - code: device-out-of-memory
    kind: symptom
    source: torch, llama.cpp and the device runtimes
    match:
      - out of memory. Tried to allocate
      - "OutOfMemoryError: {} out of memory"
      - "<error:|failed:|failure|failure 2> out of memory"
    summary: A device ran out of memory.
    candidates:
      - {code: weights-do-not-fit, when: not (tensors_loaded or loaded) or loading}
      # Weights are asked for a tensor at a time. ggml says "error" only of memory that it takes as it runs.
      - code: activations-do-not-fit
        likely: >-
          running or tensors_loaded or loaded or request.bytes >= 2 * GiB
          or launch.uses_torch == false and matches(before, '(CUDA|ROCm) $')
      - {code: gpu-memory-in-use, likely: "matches(after, 'cumem_allocator') or starting and not request"}
      - {code: wsl-pinned-memory-off, when: system.wsl}
    fix: The traceback above the error shows whether it was loading or running.

  # The host.
  - code: host-memory-exhausted
    source: torch, Ray, ollama, llama.cpp, Slurm, Kubernetes and Linux
    match:
      - "DefaultCPUAllocator: <can't allocate|not enough> memory"
      - unable to mmap ... Cannot allocate memory
      - "Error: [Errno 12] Cannot allocate memory"
      - due to the node running low on memory
      - model requires more system memory
      - unable to allocate <CPU|CPU_REPACK|CUDA_Host|SYCL_Host> buffer
      - "out of memory: Killed process"
      - <oom-kill|oom_kill> event
      - "Reason: OOMKilled"
      - Killed signal terminated program
      - The paging file is too small
    summary: The host, or the job's share of it, ran out of RAM.
    check: "`sudo dmesg -T | grep -i 'killed process'` names the process."
    fix: >-
      Raise the container's or job's memory limit, or load a smaller or quantized checkpoint. If it
      was compiling, set MAX_JOBS=2.
    candidates: [{code: kv-cache-too-small, when: "matches(text, 'requires more')"}]
  - code: killed-from-outside
    source: signal(7)
    summary: A scheduler, a failed health check or a person stopped the process.
    check: "The scheduler's events: `kubectl describe pod`, `sacct` or `docker inspect`."
    fix: Look at the scheduler's events. Give a slow load a longer time limit or start-up probe.
  - code: process-killed
    kind: symptom
    source: shells, torchrun, DeepSpeed, TGI, ollama and Docker
    match:
      - ^Killed$
      - ": {:int} Killed "
      - "<exitcode:|exit code|exit code:|return code =|returncode> -9"
      - <exited with code|exit code|exit code:> 137
      - <shutdown with|exited on> signal 9
      - "<signal: killed|Signal 9 (SIGKILL)|Signals.SIGKILL: 9>"
    when: not (self_killed and matches(text, 'Killed|137'))
    summary: A process was killed with SIGKILL.
    candidates: [host-memory-exhausted, killed-from-outside]
    relays: true
    fix: "`dmesg -T | grep -i 'killed process'` shows whether the kernel did it."

  - code: shm-too-small
    source: torch's DataLoader and shared tensors
    match:
      - <insufficient|out of> shared memory (shm)
      - workers are out of shared memory
      - unable to write to file </torch_
      - unable to allocate shared memory(shm)
    summary: /dev/shm is too small for the processes that share it.
    check: "`df -h /dev/shm` where the job runs."
    fix: >-
      Start the container with `--shm-size=16g` or `--ipc=host`. In Kubernetes, mount an emptyDir
      with `medium: Memory` at /dev/shm.
  - code: shm-too-small
    source: Python
    match: "No space left on device: /dev/shm"
    explains: [disk-full]
  - code: shm-too-small
    kind: hint
    source: Ray's object store
    match: /dev/shm has only {free:size} available
    when: free < GiB
    detail: It has {size(free)} free.
  - code: mapped-file-changed
    source: mmap(2)
    summary: >-
      A file mapped into memory, such as a checkpoint or a library, is cut short or unreachable.
    check: Compare the files' checksums with the repository's.
    fix: Download or install it again, on a local disk.
  - code: bus-error
    kind: symptom
    source: shells, Python, torchrun and TGI
    match:
      - "<Bus error (core dumped)|Python error: Bus error|(Bus error: |Signal 7 (SIGBUS)>"
      - "<exitcode:|exit code|return code => -7"
      - shutdown with signal 7
      - SIGBUS received
      - ^Bus error$
      - ": {:int} Bus error"
    summary: A process died of a bus error.
    candidates: [shm-too-small, mapped-file-changed]
    fix: Run `df -h /dev/shm` where the job runs.

  - code: disk-full
    source: strerror(3), as Python and Rust print it
    match:
      - "[Errno 28] No space left on device"
      - No space left on device (os error 28)
      - Disk quota exceeded
    summary: A file system is full.
    check: "`df -h` on the path in the message, and on /tmp."
    fix: >-
      Check `df -h`, including /tmp and /dev/shm. HF_HOME and TMPDIR move downloads and scratch
      files.
    explains: [install-incomplete]
  - code: disk-full
    source: strerror(3), in any program's error about a file
    match: No space left on device
    # Shared memory, semaphores and inotify run out with the same errno.
    when: not in_warning and not matches(before + after, '(?i)nccl|shm|shared mem|fallocate|sem_|inotify|watch')
  - code: open-file-limit
    source: Python
    match: ["[Errno 24] Too many open files", "Error: Too many open files"]
    summary: The process has reached its limit of open files.
    check: "`ls /proc/PID/fd | wc -l` is steady, and near `ulimit -n`."
    fix: Run `ulimit -n 65535` before the launch.
  - code: port-in-use
    source: torch.distributed, uvicorn, ZeroMQ and Go
    match:
      - "<Errno 98]|Errno 48]|errno: 98|EADDRINUSE|bind:|ZMQError:> ... address already in use"
      - Only one usage of each socket address
      - "bind: An attempt was made to access a socket in a way forbidden"
    when: not in_warning
    summary: Another process, often an earlier launch, holds the port.
    check: "`ss -ltnp` lists the port before the launch."
    fix: Find it with `ss -ltnp`, or choose another --port or --master-port. Windows also reserves ranges of ports.
  - code: pinned-memory-unavailable
    source: vLLM
    summary: The engine needs pinned host memory, which this platform or a setting turns off.
    check: "`python -c 'import torch; torch.zeros(1).pin_memory()'`."
    fix: Upgrade the engine, or launch without CPU offload and with VLLM_USE_V2_MODEL_RUNNER=0.
  - code: wsl-pinned-memory-off
    source: vLLM
    summary: WSL2 limits pinned host memory, and this launch needs more of it than it gets.
    check: "`uname -r` names microsoft under WSL2."
    fix_for:
      llama.cpp: &no-pinning Set GGML_CUDA_NO_PINNED=1.
      ollama: *no-pinning
    fix: Run `export VLLM_WSL2_ENABLE_PIN_MEMORY=1`.
  - code: uva-unavailable
    kind: symptom
    source: vLLM
    match: [UVA is not available, requires uva (pin memory)]
    summary: The GPU cannot address host memory.
    candidates: [{code: wsl-pinned-memory-off, sure: system.wsl}, pinned-memory-unavailable]
    fix: Look further up for a line about pin_memory.
  - code: host-memory-exhausted
    source: the C++ runtime, Python and ggml
    match: ["std::bad_alloc", ^MemoryError, "failed to allocate buffer of size ... CPU buffer", "insufficient memory (attempted to allocate"]
    when: not in_warning
    explains: [crashed]
    # A size that was misread asks for more than any host has.
    candidates: [library-version-mismatch]
  - code: filesystem-denied
    source: strerror(3)
    match: ["<[Errno 13] Permission denied|[Errno 30] Read-only file system>: {path}", "<mkdir|Error: open> {path}: <permission denied|read-only file system>"]
    when: not in_warning and not triton_denied and not matches(path, 'cache|torchinductor|torch_extensions|/dev/')
    summary: The job's user may not read or write a path that it needs.
    detail: The path is {path}.
    check: "`namei -l PATH` and `id`, where the job runs."
    fix: Give the user that path. In a container that runs as another user, set HOME to a writable volume.
  - code: context-failed
    kind: symptom
    source: llama.cpp and its bindings
    match: [failed to create context with model, Failed to create llama_context, failed to initialize the context]
    summary: The weights loaded, and the context could not be made.
    candidates: [kv-cache-too-small, activations-do-not-fit]
    relays: true
    fix: The line above gives the buffer that could not be had.
  - code: mmap-unsupported
    source: mmap(2), as safetensors and ggml print it
    match: ["No such device (os error 19)", "mmap failed: No such device"]
    summary: The model is on a file system that cannot map files into memory, as some network and FUSE mounts are.
    fix: Copy it to a local disk, or point HF_HOME at one.
  - code: device-out-of-memory
    kind: symptom
    source: torch's exception class, as notebooks print it
    match: OutOfMemoryError Traceback
