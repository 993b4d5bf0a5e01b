# What a log shows of its launch, and the clues that every signature may use. docs/explain.md describes the format.
clues:
  loading:
    - ", in <load_model|create_weights|from_pretrained|_initialize_model|load_weights>"
    - ", in <_load_state_dict_into_meta_model|load_checkpoint_in_model|_apply$|set_module_tensor_to_device|process_weights_after_loading>"
    - ".py, line {:int}, in <to|cuda|xpu>$"
    - "/models/{}.py, line {:int}, in __init__"
    - Error executing method load_model
    - Error when initializing model
  running:
    - ", in <profile_run|_dummy_run|_dummy_sampler_run|capture_model|execute_model|forward|warmup>"
    - ", in <initialize_kv_cache|_allocate_kv_cache|backward$>"
    - Capture ... graph failed
  # Nothing of the job's is on the device yet.
  starting: [", in <init_device|mem_get_info|set_device|init_process_group|init_torch_distributed>", cudaMemGetInfo, cudaSetDevice]
  loaded:
    - <Loading model weights|Model loading> took {bytes:size}
    - Load weight end. ... mem usage={bytes:size}
  held:
    - "{bytes:size} is allocated by PyTorch"
    - "{bytes:size} already allocated"
  request: Tried to allocate {bytes:size}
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
  # ollama and llama.cpp name no frame, so their own lines show the phase.
  tensors_loaded: ["KV self size =", "KV buffer size =", "compute buffer size =", ggml_gallocr_reserve, llama runner started in]
  triton_denied: "<Permission denied|Read-only file system>: ... /.triton"
  compiled_part_missing: Failed to import from vllm._C with ModuleNotFoundError
  vulkan: ["ggml_vulkan:", "Vulkan0:", library=Vulkan]
  connection_lost: [Remote end closed connection, urlopen error, "Could not resolve host"]
  model_code: [transformers_modules, /transformers/generation/]
  exception: ["Error: {}", "Exception: {}"]
  quantizer: /quantizers/quantizer_<gptq|awq|aqlm|eetq>.py
  other_vendor: [File /Users/, /opt/homebrew, intel_extension_for_pytorch, ipex_llm, torch_npu, torch.xpu, platform xpu]
  no_device: [Failed to infer device type, No XPU devices are available]

facts:
  launch.engine:
    - {match: [sglang, "scheduler hit an exception"], value: "'sglang'"}
    - {match: [ollama, llama runner, pull model manifest, "source=<server|gpu|sched|routes|runner|amd_linux|amd_windows|types>.go"], value: "'ollama'"}
    - {match: [text_generation_<launcher|server>, ShardCannotStart], value: "'tgi'"}
    - match: ["/vllm/<v1|worker|engine|model_|entry|_C|distr>", EngineCore, APIServer pid, vllm serve, VllmWorker]
      value: "'vllm'"
    - {match: ["<ggml_cuda|ggml_backend|llama_model_load|llama-server|ggml-cuda>"], value: "'llama.cpp'"}
    - {match: [deepspeed], value: "'deepspeed'"}
    - {match: [/torch/], value: "'torch'"}
  launch.uses_torch:
    - {when: launch.engine, value: "launch.engine not in ['ollama', 'llama.cpp']"}
  launch.pins_packages:
    - {when: launch.engine, value: "launch.engine in ['vllm', 'sglang', 'tgi']"}
  launch.dtype:
    - {match: ["dtype=torch.{name}, max_seq_len", "--dtype {name}"], value: lower(name)}
  launch.tensor_parallel_size:
    - match: ["<tensor_parallel_size|tp_size><=|:> {count:int}", "--tensor-parallel-size<=|> {count:int}"]
      when: count > 0
      value: count
  launch.pipeline_parallel_size:
    - {match: "<pipeline_parallel_size|pp_size>={count:int}", when: count > 0, value: count}
  launch.world_size:
    - {match: "world_size={count:int}", when: count > 0, value: count}
    - when: launch.tensor_parallel_size
      value: launch.tensor_parallel_size * (launch.pipeline_parallel_size or 1)
  launch.has_peers:
    - {when: launch.world_size, value: launch.world_size > 1}
    - {match: [Worker_TP, "[rank1]", VllmWorker, "|CCL_WARN|", "|CCL_ERROR|", in all_reduce], value: "true"}
  system.container:
    - match: [/usr/local/cuda/compat, /opt/conda/lib, docker run, docker compose, response from daemon, nvidia-container, APIServer pid=1)]
      value: "'docker'"
  system.wsl:
    - {match: [microsoft-standard, /usr/lib/wsl, as WSL is detected, /dev/dxg, "File /mnt/<c|d|e|f>/", "<on|under> WSL2"], value: "true"}
  system.windows:
    - {match: [WinError, AppData, 'C:\Users', exit status 0xc0], value: "true"}
  system.amd:
    - match: [HIP error, ROCm error, hipError, /opt/rocm, amdgpu, Radeon, ROCm devices, platform rocm, rocBLAS, libhsa-runtime, libamdhip, library=rocm, "source=amd_linux.go:{:int} msg=<ollama recommends|amdgpu is supported>"]
      when: not matches(before, '(?i)amdgpu') and not in_warning or matches(text, 'Radeon|ROCm|rocm|^lib|^source')
      value: "true"
  torch.version:
    - {match: ["PyTorch version: {number}", "] torch=={number}"], value: number}
  shm.total:
    - {match: "/dev/shm has only {bytes:size} available", value: bytes}
  shm.free:
    - {when: shm, value: shm.total}
