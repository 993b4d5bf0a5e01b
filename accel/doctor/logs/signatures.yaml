# Log signatures that hold for every backend. docs/explain.md describes the format.
clues:
  loading:
    - ", in <load_model|create_weights|from_pretrained|_initialize_model|load_weights>"
    - ", in <_load_state_dict_into_meta_model|load_checkpoint_in_model|_apply$>"
    - "/models/{}.py, line {:int}, in __init__"
    - Error executing method load_model
    - Error when initializing model
  running:
    - ", in <profile_run|_dummy_run|_dummy_sampler_run|capture_model|execute_model|forward|warmup>"
    - ", in <initialize_kv_cache|_allocate_kv_cache|backward$>"
    - Capture ... graph failed
  loaded:
    - <Loading model weights|Model loading> took {bytes:size}
    - Load weight end. ... mem usage={bytes:size}
  held:
    - "{bytes:size} is allocated by PyTorch"
    - "{bytes:size} already allocated"
  own_process: this process has {bytes:size} memory in use
  # DeepSpeed tries to link to these on import, and does without them.
  optional_link: cannot find -l<aio|cufile>
  capacity:
    - total <capacity|capacty> of {bytes:size}
    - "{bytes:size} total capacity"
  stages:
    - <pipeline_parallel_size|pp_size><=|:> {count:int}
    - --pipeline-parallel-size<=|> {count:int}
  # After a worker's error, vLLM and SGLang end their own processes with SIGKILL.
  self_killed: [Got fatal signal from worker processes, Received sigquit from a child process]
  shm: /dev/shm has only {bytes:size} available

signatures:
  # Device memory.
  - code: weights-do-not-fit
    source: torch's caching allocators
    versions: any
    match: &out-of-memory
      - out of memory. Tried to allocate {asked:size}
      - "OutOfMemoryError: {} out of memory"
    when: loading
    summary: The device ran out of memory while the weights were being loaded.
    detail: It holds {size(capacity.bytes)}, and the request that failed was for {size(asked)}.
    fix: >-
      Use a quantized checkpoint, a smaller model, or more devices (--tensor-parallel-size).
      Allocator settings and a shorter context do not shrink weights. `accel plan MODEL` gives the sizes.
  - code: weights-do-not-fit
    source: llama.cpp and ollama
    versions: any
    match:
      - "error loading model: unable to allocate {buffer} buffer"
      - "error loading model: failed to allocate buffer"
    when: not matches(buffer, '^CPU|_Host')
    advice: Offload fewer layers (--n-gpu-layers, or num_gpu in ollama).
  - code: weights-do-not-fit
    source: transformers' bitsandbytes quantizers
    versions: any
    match: Some modules are dispatched on the CPU or the disk

  - code: pipeline-stage-imbalance
    source: torch's caching allocators, with vLLM's or SGLang's report of loaded weights
    versions: any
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
    versions: any
    match: *out-of-memory
    when: running and not loading
    summary: The weights fit, but too little memory was left to run a batch.
    fix: >-
      Leave more room: lower --gpu-memory-utilization (SGLang: --mem-fraction-static), or run less
      at once with --max-num-seqs, --max-num-batched-tokens or --max-model-len.
  - code: activations-do-not-fit
    source: TGI, vLLM and llama.cpp
    versions: any
    match:
      - Not enough memory to handle {:int} prefill tokens
      - out of memory occurred when warming up
      - failed to allocate compute <buffers|pp buffers>
    advice: In TGI lower --max-batch-prefill-tokens; in llama.cpp, --ctx-size or --ubatch-size.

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
    fix: >-
      Stop the other process (often a worker left from an earlier launch), choose another device,
      or lower --gpu-memory-utilization to what is free.
    explains: [weights-do-not-fit, activations-do-not-fit, pipeline-stage-imbalance]
  - code: gpu-memory-in-use
    source: vLLM and SGLang
    versions: any
    match:
      - on startup is less than desired GPU memory utilization
      - "Error: The memory capacity is unbalanced"
      - Error in memory profiling. Initial free memory

  - code: kv-cache-too-small
    source: vLLM
    versions: ">=0.2"
    match:
      - is larger than the maximum number of tokens that can be stored in KV cache ({fits:int}
      - larger than the maximum number of tokens that can be stored in KV cache
      - which is larger than the available KV cache memory
      - the estimated maximum model length is {fits:int}
    summary: The memory left after the weights cannot hold one sequence of the full length.
    advice: Launch with `--max-model-len {fits}` or less.
    fix: >-
      Shorten the context, raise --gpu-memory-utilization, or use smaller weights or more devices.
  - code: kv-cache-too-small
    source: vLLM, SGLang and llama.cpp
    versions: any
    match:
      - No available memory for the cache blocks
      - Not enough memory. Please try to increase --mem-fraction-static
      - failed to allocate buffer for kv cache
    explains: [device-out-of-memory]

  - code: device-out-of-memory
    kind: symptom
    source: torch, llama.cpp and the device runtimes
    versions: any
    match:
      - out of memory. Tried to allocate
      - "OutOfMemoryError: {} out of memory"
      - "<error:|failed:|failure|failure 2> out of memory"
    summary: A device ran out of memory.
    candidates: [weights-do-not-fit, activations-do-not-fit, gpu-memory-in-use]
    fix: The traceback above the error shows whether it was loading or running.

  # The host.
  - code: host-memory-exhausted
    source: torch, Ray, ollama, llama.cpp, Slurm, Kubernetes and Linux
    versions: any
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
    fix: >-
      Raise the container's or job's memory limit, or load a smaller or quantized checkpoint. If it
      was compiling, set MAX_JOBS=2.
  - code: killed-from-outside
    source: signal(7)
    versions: any
    summary: A scheduler, a failed health check or a person stopped the process.
    fix: Look at the scheduler's events. Give a slow load a longer time limit or start-up probe.
  - code: process-killed
    kind: symptom
    source: shells, torchrun, DeepSpeed, TGI, ollama and Docker
    versions: any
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
    fix: "`dmesg -T | grep -i 'killed process'` shows whether the kernel did it."

  - code: shm-too-small
    source: torch's DataLoader and shared tensors
    versions: any
    match:
      - <insufficient|out of> shared memory (shm)
      - workers are out of shared memory
      - unable to write to file </torch_
      - unable to allocate shared memory(shm)
    summary: /dev/shm is too small for the processes that share it.
    fix: >-
      Start the container with `--shm-size=16g` or `--ipc=host`. In Kubernetes, mount an emptyDir
      with `medium: Memory` at /dev/shm.
  - code: shm-too-small
    source: Python
    versions: any
    match: "No space left on device: /dev/shm"
    explains: [disk-full]
  - code: shm-too-small
    kind: hint
    source: Ray's object store
    versions: any
    match: /dev/shm has only {free:size} available
    when: free < GiB
    detail: It has {size(free)} free.
  - code: mapped-file-changed
    source: mmap(2)
    versions: any
    summary: >-
      A file mapped into memory, such as a checkpoint or a library, is cut short or unreachable.
    fix: Download or install it again, on a local disk.
  - code: bus-error
    kind: symptom
    source: shells, Python, torchrun and TGI
    versions: any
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
    versions: any
    match:
      - "[Errno 28] No space left on device"
      - No space left on device (os error 28)
      - Disk quota exceeded
    summary: A file system is full.
    fix: >-
      Check `df -h`, including /tmp and /dev/shm. HF_HOME and TMPDIR move downloads and scratch
      files.
  - code: open-file-limit
    source: Python
    versions: any
    match: ["[Errno 24] Too many open files", "Error: Too many open files"]
    summary: The process has reached its limit of open files.
    fix: Run `ulimit -n 65535` before the launch.
  - code: port-in-use
    source: torch.distributed, uvicorn, ZeroMQ and Go
    versions: any
    match: "<Errno 98]|Errno 48]|errno: 98|EADDRINUSE|bind:|ZMQError:> ... address already in use"
    when: not in_warning
    summary: Another process, often an earlier launch, holds the port.
    fix: Find it with `ss -ltnp`, or choose another --port or --master-port.

  # Settings and the model.
  - code: heads-not-divisible-by-tp
    source: vLLM, TGI and DeepSpeed
    versions: any
    match:
      - attention heads ({heads:int}) must be divisible by tensor parallel size ({ranks:int})
      - <num_heads|num_key_value_heads> must be divisible by num_shards
      - the attention_heads require to be divisible by the world_size
    summary: The attention heads cannot be split evenly over the ranks.
    detail: There are {heads} heads and {ranks} ranks.
    fix: >-
      Choose a --tensor-parallel-size that divides the heads, and use pipeline stages for the rest.
  - code: weights-not-divisible-by-tp
    source: vLLM and SGLang
    versions: any
    match:
      - "AssertionError: {:int} is not divisible by {:int}"
      - input size is not aligned with the quantized weight shape
      - is not divisible by <weight quantization block|min_thread_>
    summary: A weight, or its quantization groups, cannot be split evenly over the ranks.
    fix: Lower --tensor-parallel-size, and use pipeline stages for the rest.
  - code: too-few-devices
    source: vLLM, TGI and torch
    versions: any
    match:
      - number of required {} exceeds the total number of available
      - is larger than the number of available GPUs
      - to less than max local gpu count
      - sharded is true but only found {:int}
      - "error: invalid device ordinal"
    when: not in_warning
    summary: The launch needs more devices than the process can see.
    fix: >-
      Lower the parallel sizes, or expose more devices. `accel devices` lists those that are
      visible.
  - code: context-too-long
    source: vLLM and SGLang
    versions: any
    match: "is greater than the derived <max_model_len|context_length>"
    when: not in_warning
    summary: The context that was asked for is longer than the model's own.
    fix: Leave out --max-model-len, or give no more than the config's max_position_embeddings.
  - code: attention-backend-unsuitable
    source: vLLM
    versions: any
    match:
      - No valid attention backend found
      - is not valid for this configuration. Reason
      - does not support attention logits soft capping
    summary: The attention kernels on offer lack something that this model needs on this device.
    fix: >-
      The message says what. Stop forcing a backend (VLLM_ATTENTION_BACKEND, --attention-backend) or
      a KV cache type; failing that, the model needs a newer device or engine.
  - code: multiple-platforms-detected
    source: vLLM
    versions: ">=0.7"
    match: Only one platform plugin can be activated
    summary: vLLM detected two platforms and will not choose between them.
    fix: Upgrade vLLM, or hide the other vendor's devices and libraries from the process.
  - code: fork-after-device-init
    source: torch
    versions: any
    match: Cannot re-initialize {} in forked subprocess
    summary: A worker was forked from a process that had already used the device.
    fix: Start workers with spawn. In vLLM, `export VLLM_WORKER_MULTIPROC_METHOD=spawn`.
  - code: main-guard-missing
    source: Python's multiprocessing
    versions: any
    match: has finished its bootstrapping phase
    summary: Each spawned worker runs the script's launch again.
    fix: "Put the launch under `if __name__ == '__main__':`."
  - code: flag-unknown
    source: argparse, clap and llama.cpp
    versions: any
    match: "error: <unrecognized arguments|unexpected argument|invalid argument: -|unknown argument>"
    summary: This version of the engine does not know one of the flags.
    fix: Compare the command with its --help. A blank after a line's closing \ gives this too.
  - code: script-windows-text
    source: bash and env
    versions: any
    match: ['$\r: command not found', "^M: bad interpreter", 'bash\r: No such file']
    summary: The launch script has Windows line ends.
    fix: Save it with LF line ends, for example with `dos2unix`.
  - code: model-access-denied
    source: huggingface_hub and transformers
    versions: any
    match: [Cannot access gated repo, trying to access a gated repo, "GatedRepoError:"]
    summary: The model is gated, and the job has no token that opens it.
    fix: Accept the model's terms on its page, then set HF_TOKEN where the job runs.
    explains: [model-not-found, hub-unreachable]
  - code: model-not-found
    source: huggingface_hub and transformers
    versions: any
    match:
      - is not a local folder and is not a valid model identifier
      - Repo id must be in the form
      - "RepositoryNotFoundError:"
      - does not appear to have a file named
      - Invalid repository ID or local directory specified
      - failed to open GGUF file
    summary: >-
      The model's name is neither a complete model on disk nor a repository that the job can see.
    fix: >-
      Check the spelling. In a container, mount the folder and give its path inside the container.
  - code: hub-unreachable
    source: huggingface_hub and transformers
    versions: any
    match: ["We couldn't connect to ... to load", "LocalEntryNotFoundError:"]
    summary: The model is not in the cache, and the hub cannot be reached.
    fix: Set HTTPS_PROXY or HF_ENDPOINT, or download the model elsewhere and give its folder.
  - code: architecture-unknown
    source: transformers, vLLM, TGI and llama.cpp
    versions: any
    match:
      - Transformers does not recognize this architecture
      - Model architectures ... are not supported for now
      - "Error: Unsupported model type"
      - "unknown model architecture:"
    summary: This version of the engine does not know the model's architecture.
    fix: Upgrade the engine and transformers to releases newer than the model.
  - code: remote-code-required
    source: transformers
    versions: any
    match:
      - contains custom code which must be executed
      - requires you to execute the configuration file
    summary: The model needs its own Python code, which the launch has not allowed.
    fix: Read that code, and add --trust-remote-code if you trust it.
  - code: model-file-damaged
    source: safetensors, torch and llama.cpp
    versions: any
    match:
      - Error while deserializing header
      - PytorchStreamReader failed reading
      - "UnpicklingError: invalid load key"
      - data is not within the file bounds
      - <invalid magic characters|failed to read magic>
    summary: A weight file is cut short, or is a Git LFS pointer.
    fix: Compare the files' sizes with the repository's, and download those that differ again.

  # Packages and compilers.
  - code: torch-build-lacks-accelerator
    source: torch
    versions: any
    match:
      - Torch not compiled with {device} enabled
      - PyTorch is not linked with support for {device} devices
    summary: The installed torch was built without support for this device.
    detail: It has no {device} support.
    fix: Install the build of torch for your device; `accel doctor` gives the command.
    explains: [no-device-detected, attention-kernel-unavailable, bitsandbytes-without-gpu]
  - code: extension-abi-mismatch
    source: the dynamic loader and torchvision
    versions: any
    match: &other-torch
      - "undefined symbol: ... <_ZN3c10|_ZNK3c10|_ZN2at4|_ZN2at6|_ZNK2at|_ZN5torch|_ZNK5torch>"
      - operator torchvision::nms does not exist
    when: not in_warning and not matches(before, 'Failed to load image')
    summary: A compiled extension was built for another version of torch.
    fix: >-
      Install the build of that package that matches `python -c 'import torch; print(torch.__version__)'`,
      rebuild it with `pip install --no-build-isolation --no-cache-dir`, or remove it if it is optional.
    explains: [attention-kernel-unavailable, package-missing, package-version-conflict]
  - code: extension-abi-mismatch
    kind: hint
    source: the dynamic loader, passed on by an engine that goes on without the extension
    versions: any
    match: *other-torch
    when: in_warning and not matches(before, 'Failed to load image')
  - code: extension-op-missing
    kind: symptom
    source: torch.ops
    versions: any
    match: "AttributeError: _OpNamespace ... object has no attribute"
    when: not in_warning
    summary: A compiled extension did not load, or lacks one of its operators.
    candidates: [extension-abi-mismatch, package-version-conflict]
    fix: Look further up for a warning that an import failed.
  - code: backend-autoload-failed
    kind: symptom
    source: torch
    versions: ">=2.5"
    match: Failed to load the backend extension
    summary: A package that torch imports by itself failed to import.
    candidates: [package-version-conflict, extension-abi-mismatch]
    fix: Import torch first, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0.
  - code: package-missing
    source: Python
    versions: any
    match: "ModuleNotFoundError: No module named {module}"
    when: not in_warning
    summary: A Python package is not installed for the Python that ran the job.
    detail: The module is {module}.
    fix: Install it with that Python's own pip (`python -m pip install`).
  - code: package-version-conflict
    source: Python and NumPy
    versions: any
    match:
      - "ImportError: cannot import name"
      - numpy.dtype size changed
      - "RuntimeError: Numpy is not available"
    when: not in_warning
    summary: Two installed packages are of versions that do not work together.
    fix: Run `python -m pip check`, or install the engine into a fresh environment.
  - code: system-library-too-old
    source: the dynamic loader
    versions: any
    match: "version <GLIBC_|GLIBCXX_|CXXABI_>{:version} not found"
    summary: A binary needs a newer C or C++ library than the one that was loaded.
    fix: >-
      In conda, `conda install -c conda-forge libstdcxx-ng`. For GLIBC, use a newer system or a
      container.
  - code: c-compiler-missing
    source: Triton and torch.compile
    versions: any
    match:
      - Failed to find C compiler
      - Failed to find C++ compiler
      - No working C++ compiler found
      - "Command [which, c++] returned non-zero"
    summary: Kernels are built at run time, and there is no compiler.
    fix: >-
      Run `apt-get install build-essential` or, without root, `conda install -c conda-forge gcc gxx`.
    explains: [extension-build-failed]
  - code: python-headers-missing
    source: gcc and clang
    versions: any
    match: ["Python.h: No such file", Python.h file not found]
    summary: Kernels are built at run time, and Python's headers are not installed.
    fix: >-
      Run `apt-get install python3-dev` for your Python's version or, without root, use a Python
      from conda or uv, which bring their headers.
    explains: [extension-build-failed]
  - code: ninja-missing
    source: torch.utils.cpp_extension
    versions: any
    match: [Ninja is required to load C++ extensions, "No such file or directory: ninja"]
    summary: Extensions are built with ninja, which is not on PATH.
    fix: Run `python -m pip install ninja`, and activate the environment.
    explains: [extension-build-failed]
  - code: extension-cache-unwritable
    source: Python
    versions: any
    match: &denied "<[Errno 13] Permission denied|[Errno 30] Read-only file system>: {path}"
    when: matches(path, 'torch_extensions')
    summary: The folder in which torch builds extensions cannot be written.
    fix: Run `export TORCH_EXTENSIONS_DIR="$(mktemp -d)"`, or name a lasting folder of your own.
    explains: [extension-build-failed, cache-unwritable]
  - code: triton-cache-unwritable
    source: Python
    versions: any
    match: *denied
    when: matches(path, r'/\.triton')
    summary: The folder in which Triton keeps kernels cannot be written.
    fix: Run `export TRITON_CACHE_DIR="$(mktemp -d)"`, or name a lasting folder of your own.
    explains: [cache-unwritable]
  - code: cache-unwritable
    source: Python
    versions: any
    match: *denied
    when: matches(path, 'cache|torchinductor') and not in_warning
    summary: A cache folder cannot be written.
    detail: The path is {path}.
    fix: Point XDG_CACHE_HOME, HF_HOME or TORCHINDUCTOR_CACHE_DIR at a folder of your own.
  - code: kernel-needs-more-shared-memory
    source: Triton
    versions: any
    match: "OutOfResources: out of resource: shared memory"
    when: not in_warning and not matches(before, 'autotun')
    summary: >-
      A Triton kernel's tiles need more on-chip memory than this GPU has. This is not /dev/shm.
    fix: Choose another attention or MoE backend, or lower the kernel's block sizes or num_stages.
  - code: c-compiler-broken
    source: Triton
    versions: any
    summary: The C compiler cannot build or link against the device's driver library.
    fix: Run the command in the message by hand to see its error. CC chooses another compiler.
  - code: triton-helper-build-failed
    kind: symptom
    source: Triton's run-time build
    versions: any
    match: "Command [...<main|_utils|_launcher>.<c|cpp>, <-O3|/nologo|/LD>"
    summary: Triton could not build its C helper.
    candidates: [python-headers-missing, c-compiler-broken]
    fix: The compiler's own message, if it was kept, is above the traceback.
  - code: extension-build-failed
    kind: symptom
    source: torch.utils.cpp_extension and ninja
    versions: any
    match: [Error building extension, "ninja: build stopped", Error compiling objects for extension]
    summary: An extension did not compile.
    fix: >-
      The reason is the compiler's first `error:` line, above these. `accel doctor` checks the
      toolchain.

  # Processes that cannot find each other.
  - code: gloo-wrong-interface
    source: gloo
    versions: any
    match:
      - connectFullMesh failed ... <remote=[127.|connect [127.>
      - "Unable to find <address|interface> for:"
    summary: Gloo uses an interface that the other nodes cannot reach, or that does not exist.
    fix: >-
      On every node, set GLOO_SOCKET_IFNAME (and, for vLLM, VLLM_HOST_IP) to the interface that
      `ip route get PEER_ADDRESS` shows.
    explains: [peer-lost, collective-timeout, rendezvous-unreachable]
  - code: gloo-wrong-interface
    kind: hint
    source: torch's ProcessGroupGloo
    versions: any
    match: Unable to resolve hostname to a (local) address
  - code: rendezvous-unreachable
    source: torch's TCPStore
    versions: any
    match:
      - "Error: The client socket has <timed out|failed to connect>"
      - Timed out after {:int} seconds waiting for clients
      - "Rendezvous<Connection|Timeout>Error"
    kind: symptom
    summary: The ranks did not all reach the rendezvous.
    candidates: [peer-unreachable, rank-failed-elsewhere]
    fix: Check that every node has the same master address, port and node count.
  - code: peer-unreachable
    source: connect(2)
    versions: any
    summary: A wrong address or a firewall keeps the nodes apart.
    fix: >-
      From each node, try the address in the message with `nc -vz ADDRESS PORT`. Collectives use
      random ports.
  - code: rank-failed-elsewhere
    source: torch.distributed
    versions: any
    summary: Another rank failed or never started, and this one only noticed.
    fix: Run `accel explain` on the other ranks' and nodes' logs; the earliest error is the cause.
  - code: gloo-connect-failed
    kind: symptom
    source: gloo
    versions: any
    match: connectFullMesh failed
    summary: Gloo could not connect the ranks.
    candidates: [gloo-wrong-interface, peer-unreachable, rank-failed-elsewhere]
    fix: The address after `remote=` is the one that a peer announced.
  - code: peer-lost
    kind: symptom
    source: gloo and torch's TCPStore
    versions: any
    match:
      - "] Connection <closed|reset> by peer"
      - "Read error ... Connection reset by peer"
      - "DistNetworkError: <Connection reset|Broken pipe|failed to recv>"
    summary: A peer closed its connection.
    fix: Run `accel explain` on the other ranks' and nodes' logs; the earliest error is the cause.
  - code: collective-timeout
    kind: symptom
    source: torch.distributed and gloo
    versions: any
    match:
      - Watchdog caught collective operation timeout
      - "Timed out waiting {:int}ms for <recv|send> operation"
    summary: A collective waited for a rank until its time ran out.
    candidates: [rank-failed-elsewhere, peer-unreachable]
    fix: "`py-spy dump` on each rank shows which one is not in the collective."

  - code: worker-stalled
    kind: hint
    source: vLLM
    versions: any
    match: No available shared memory broadcast block found in
    summary: A worker has not answered for a minute, as during a long compile or a hung collective.
    fix: >-
      If the log ends here, run `py-spy dump` on a worker, and try --disable-custom-all-reduce. The
      size of /dev/shm is not the cause.
  - code: gpu-unused
    kind: hint
    source: ollama and llama.cpp
    versions: any
    match:
      - <no compatible GPUs were discovered|driver library init failure|no usable GPU found>
      - not compiled with GPU offload support
    summary: The engine found no GPU that it can use, and runs on the CPU.
    fix: If the machine has one, `accel devices` says why it is not usable.

  # Failures that say nothing of their cause.
  - code: no-device-detected
    kind: symptom
    source: vLLM
    versions: any
    match: [Failed to infer device type]
    summary: The engine found no device.
    fix: "`accel devices` says why each backend has none."
  - code: crashed
    kind: symptom
    source: shells, Python, Go and the C++ runtime
    versions: any
    match:
      - <Segmentation fault|Segfault encountered|SIGSEGV|Aborted (core dumped)|GGML_ASSERT>
      - terminate called after throwing
      - "<exitcode:|exit code|return code => -<11|6>"
      - shutdown with signal <11|6>
    summary: A process crashed in native code.
    fix: >-
      Run it again with PYTHONFAULTHANDLER=1 to see where, and run `accel doctor` on that machine.
  - code: accel-refused
    source: Accel
    versions: any
    match: ^error [{finding}]
    when: matches(text, r'^error \[[a-z0-9]+(-[a-z0-9]+)+\]') and finding != 'unexpected-error'
    summary: Accel stopped with a finding of its own.
    detail: Its code is {finding}.
    fix: Follow the fix that is printed below that line.
  - code: error-unrecognised
    kind: error
    source: Python, compilers and Go's slog
    versions: any
    match: ["error:", "exception:", level=error, Traceback (most recent call last)]
    when: >-
      matches(text, '^([Ee]rror:|ERROR:|Exception:|level=ERROR|Traceback)')
      and not in_warning and not (optional_link and matches(before, 'collect2'))
      and not matches(after, r"(?i)^\s*(\d|none|null|false|pip's)")
    summary: It has an error that Accel does not know.
    fix: >-
      The first error usually matters more than the last. Give the whole log, from every rank, and
      run `accel doctor` on that machine with the launch's flags.
  - code: worker-failed
    kind: symptom
    source: vLLM, SGLang, TGI, ollama, llama.cpp, torchrun, DeepSpeed, DeepSpeed-MII and Ray
    versions: any
    match:
      - <Engine core initialization failed|EngineCore failed to start|Engine process failed to start>
      - <Received sigquit from a child process|ShardCannotStart|ChildFailedError>
      - <llama runner process has terminated|failed to load model|The actor died unexpectedly>
      - <exits with return code =|server crashed for some reason|Got fatal signal from worker>
    summary: A worker failed.
    fix: Look at the first error quoted. If it is only the launcher's, give the worker's own log too.
