# For each code: logs in which it is found, and a near miss in which it is not.
# The messages follow each library's format, with values made up for the test.
weights-do-not-fit:
  found:
    - |
      File "/env/vllm/worker/worker.py", line 183, in load_model
      torch.OutOfMemoryError: HIP out of memory. Tried to allocate 448.00 MiB. GPU 0 has a total capacity of 23.98 GiB
    - "llama_model_load: error loading model: unable to allocate CUDA1 buffer"
    - "ValueError: Some modules are dispatched on the CPU or the disk. Make sure you have enough GPU RAM"
  not: "llama_model_load: error loading model: unable to allocate CPU buffer"
pipeline-stage-imbalance:
  found:
    - |
      server_args=ServerArgs(tp_size=1, pp_size=4)
      [PP0] Load weight end. type=Qwen2ForCausalLM, avail mem=70.10 GB, mem usage=7.21 GB.
      torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 3; 79.15 GiB total capacity; 78.02 GiB already allocated)
  not: |
    config: tensor_parallel_size=8, pipeline_parallel_size=2
    Loading model weights took 40.2 GB
    File "worker.py", line 183, in load_model
    CUDA out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacity of 44.53 GiB. 43.09 GiB is allocated by PyTorch
activations-do-not-fit:
  found:
    - |
      config: pipeline_parallel_size=2
      Model loading took 3.1 GiB and 2.2 seconds
      File "gpu_model_runner.py", line 1441, in _dummy_run
      torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB. GPU 0 has a total capacity of 23.64 GiB
    - "Server error: Not enough memory to handle 4096 prefill tokens. You need to decrease `--max-batch-prefill-tokens`"
  not: 'File "gpu_model_runner.py", line 1441, in _dummy_run'
gpu-memory-in-use:
  found:
    - "cudaErrorDevicesUnavailable"
    - |
      File "worker.py", line 183, in load_model
      CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacty of 79.15 GiB of which 1.02 GiB is free. Process 77 has 60.00 GiB memory in use. Of the allocated memory 17.50 GiB is allocated by PyTorch, and 9.00 MiB is reserved by PyTorch but unallocated.
    - "ValueError: Free memory on device (9.30/79.15 GiB) on startup is less than desired GPU memory utilization (0.9, 71.24 GiB)."
    - "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
  not: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.64 GiB of which 1.02 GiB is free. Of the allocated memory 21.50 GiB is allocated by PyTorch, and 9.00 MiB is reserved by PyTorch but unallocated.
kv-cache-too-small:
  found:
    - "ValueError: To serve at least one request with the models's max seq len (65536), (8.00 GiB KV cache is needed, which is larger than the available KV cache memory (2.00 GiB). Based on the available memory, the estimated maximum model length is 16384."
    - "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."
  not: "INFO Available KV cache memory: 22.5 GiB"
device-out-of-memory:
  found:
    - "OutOfMemoryError      Traceback (most recent call last)"
    - "vk::Device::allocateMemory: ErrorOutOfDeviceMemory"
    - "CUDA error 2 at a.cu:7"
    - "allocating 390.00 MiB on device 0: cudaMalloc failed: out of memory"
    - "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
    - "RuntimeError: UR backend failed. UR backend returns:39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"
  not: If you run out of memory, lower the batch size.
host-memory-exhausted:
  found:
    - "Error: model requires more system memory (40.1 GiB) than is available (12.0 GiB)"
    - "terminate called after throwing an instance of 'std::bad_alloc'"
  not: system memory total="61.8 GiB"
process-killed:
  found: ["Loading shards: 40%\nKilled\n", "start.sh: line 9:  4411 Killed   python serve.py", "  exitcode  : -9 (pid: 12)"]
  not: "Received sigquit from a child process.\nKilled\n"
shm-too-small:
  found:
    - "OSError: [Errno 28] No space left on device: '/dev/shm/psm_1f'"
    - "RuntimeError: DataLoader worker (pid 5) is killed by signal: Bus error. It is possible that dataloader's workers are out of shared memory."
    - "WARNING /dev/shm has only 67108864 bytes available.\nRuntimeError: NCCL error: unhandled system error"
    - "misc/shmutils.cc:72 NCCL WARN Error: failed to extend /dev/shm/nccl-Ab12Cd to 9637892 bytes"
    - "/dev/shm has only 2147483648 bytes available\nEXCEPTION: failed to initialize ATL"
    - "libfabric:9:shm:core:smr_shm_space_check():142<warn> Not enough available space in /dev/shm.\nfi_getinfo error: ret -61"
  not: "/dev/shm has only 17179869184 bytes available\ncan't create providers for name shm"
bus-error:
  found: [Bus error (core dumped), "ERROR Shard process was signaled to shutdown with signal 7 rank=1", "found 1 SYCL devices:\nBus error"]
  not: Failed to connect to D-Bus error ignored
disk-full:
  found: ["OSError: [Errno 28] No space left on device", "error=\"write /tmp/runners/libggml.so: no space left on device\""]
  not: "NCCL WARN Call to posix_fallocate failed: No space left on device"
open-file-limit:
  found: ["OSError: [Errno 24] Too many open files"]
  not: WARNING Found ulimit of 4096. This can cause too many open files.
port-in-use:
  found: ["OSError: [Errno 98] Address already in use", "Error: listen tcp 127.0.0.1:11434: bind: address already in use", "Bind for 0.0.0.0:8000 failed: port is already allocated"]
  not: "[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29400 (errno: 98 - Address already in use)."
heads-not-divisible-by-tp:
  found:
    - "ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (3)."
    - "ValueError: `num_heads` must be divisible by `num_shards` (got `num_heads`: 71 and `num_shards`: 2"
    - "AssertionError: To run the model parallel across the GPUs, the attention_heads require to be divisible by the world_size!"
  not: "Total number of attention heads (32), tensor parallel size (4)"
weights-not-divisible-by-tp:
  found: ["AssertionError: 32001 is not divisible by 2"]
  not: "note: 50 is not divisible by 8, padding"
too-few-devices:
  found:
    - "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    - "AssertionError: Each process is one gpu"
    - "ValueError: The number of required GPUs exceeds the total number of available GPUs in the placement group."
    - "RuntimeError: CUDA error: invalid device ordinal"
    - "Cuda failure 101"
    - "pynvml.NVMLError_InvalidArgument: Invalid Argument"
  not: WARNING 05-01 ray_utils.py:320] The number of required GPUs exceeds the total number of available GPUs in the placement group.
context-too-long:
  found: ["ValueError: User-specified max_model_len (65536) is greater than the derived max_model_len (max_position_embeddings=8192"]
  not: WARNING User-specified max_model_len (65536) is greater than the derived max_model_len (8192). Make sure that it is right.
attention-backend-unsuitable:
  found: ["ValueError: No valid attention backend found for cuda with head_size=576"]
  not: "INFO Valid backends: ['TRITON_ATTN']"
multiple-platforms-detected:
  found: ["RuntimeError: Only one platform plugin can be activated, but got: ['rocm', 'cpu']"]
  not: INFO Automatically detected platform cuda.
fork-after-device-init:
  found: ["RuntimeError: Cannot re-initialize XPU in forked subprocess."]
  not: "huggingface/tokenizers: The current process just got forked"
main-guard-missing:
  found: ["An attempt has been made to start a new process before the\n        current process has finished its bootstrapping phase."]
  not: bootstrapping phase finished
flag-unknown:
  found:
    - "api_server.py: error: unrecognized arguments: --load-in-low-bit fp8"
    - "serve: error: argument --dtype: invalid choice: 'fp4'"
  not: "WARNING unrecognized arguments are ignored"
script-windows-text:
  found: ["start.sh: line 2: $'\\r': command not found"]
  not: "start.sh: line 2: r: command not found"
model-access-denied:
  found: ["OSError: You are trying to access a gated repo.", "401 Client Error: Unauthorized for url: https://huggingface.co/a/b"]
  not: Using a gated linear unit
model-not-found:
  found:
    - "OSError: org/absent is not a local folder and is not a valid model identifier listed on the hub"
    - "OSError: Error no file named model.safetensors found in directory /m"
  not: No model.safetensors.index.json found in remote.
hub-unreachable:
  found:
    - "429 Client Error: Too Many Requests"
    - "OSError: We couldn't connect to 'https://hub.example' to load the files"
    - "HTTPSConnectionPool(host='huggingface.co', port=443): Max retries exceeded"
  not: Retrying to connect to the hub
architecture-unknown:
  found:
    - "ValueError: Tokenizer class NewTokenizer does not exist or is not currently imported."
    - "ValueError: Model architectures ['NewForCausalLM'] are not supported for now."
    - "error loading model vocabulary: unknown pre-tokenizer type: 'new'"
  not: "Resolved architecture: LlamaForCausalLM"
remote-code-required:
  found: ["ValueError: The repository org/m contains custom code which must be executed to correctly load the model."]
  not: trust_remote_code=True
model-file-damaged:
  found:
    - "OSError: Consistency check failed: file should be of size 8"
    - "safetensors_rust.SafetensorError: Error while deserializing header: HeaderTooLarge"
    - "Error: digest mismatch, file must be downloaded again"
  not: "llama_model_loader: loaded meta data with 29 key-value pairs"
torch-build-lacks-accelerator:
  found: ["AssertionError: Torch not compiled with XPU enabled"]
  not: "UserWarning: 1Torch was not compiled with flash attention."
extension-abi-mismatch:
  found:
    - "ImportError: /env/vllm/_C.abi3.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSs"
    - "WARNING Failed to import from vllm._C with ImportError('undefined symbol: _ZN3c104cuda')\nAttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"
  not: "ImportError: /env/_ssl.so: undefined symbol: EVP_md2"
extension-op-missing:
  found: ["AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"]
  not: "AttributeError: 'Namespace' object has no attribute 'port'"
backend-autoload-failed:
  found: ["RuntimeError: Failed to load the backend extension: torch_npu."]
  not: Loaded the backend extension
package-missing:
  found:
    - "ImportError: Please install the audio extra"
    - "ModuleNotFoundError: No module named 'flashinfer'"
    - "importlib.metadata.PackageNotFoundError: bitsandbytes"
  not: "WARNING 05-01 importing.py:29] ModuleNotFoundError: No module named 'triton'"
package-version-conflict:
  found:
    - "ERROR: Cannot install a and b because these package versions have conflicting dependencies."
    - "ImportError: cannot import name 'Cache' from 'transformers' (/venv/site-packages/transformers/__init__.py)"
    - "Weights only load failed. WeightsUnpickler error: Unsupported global: GLOBAL a.B"
    - "ERROR: ResolutionImpossible: for help visit the docs"
    - "ImportError: cannot import name 'shard_checkpoint' from 'transformers.modeling_utils'"
    - "A module that was compiled using NumPy 1.x cannot be run in NumPy 2"
  not: "Ignore import error when loading a model: cannot import name 'X'"
system-library-too-old:
  found: ["ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by x.so)"]
  not: "Libc version: GLIBC_2.31"
c-compiler-missing:
  found: ["torch._inductor.exc.InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx"]
  not: "-- The C compiler identification is GNU 12.2.0"
python-headers-missing:
  found: ["/tmp/tmpab/main.c:5:10: fatal error: Python.h: No such file or directory"]
  not: "#include <Python.h>"
ninja-missing:
  found: ["RuntimeError: Ninja is required to load C++ extensions"]
  not: "ninja: no work to do."
extension-cache-unwritable:
  found: ["PermissionError: [Errno 13] Permission denied: '/opt/torch_extensions/py310_cu121'"]
  not: "PermissionError: [Errno 13] Permission denied: '/etc/shadow'"
triton-cache-unwritable:
  found: ["PermissionError: [Errno 13] Permission denied: '/.triton'"]
  not: "df: /root/.triton/autotune: No such file or directory"
cache-unwritable:
  found: ["OSError: [Errno 30] Read-only file system: '/.cache'"]
  not: "Ignored error while writing commit hash: [Errno 30] Read-only file system: '/data/cache/refs/main'"
kernel-needs-more-shared-memory:
  found:
    - "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376."
    - "ptxas error : Entry function 'k' uses too much shared data"
  not: "Runtime error during autotuning: OutOfResources: out of resource: shared memory. Ignoring this choice."
triton-helper-build-failed:
  found: ["CalledProcessError: Command '['/usr/bin/gcc', '/tmp/tmpab/cuda_utils.c', '-O3', '-shared']' returned non-zero exit status 1."]
  not: "CalledProcessError: Command '['git', 'log']' returned non-zero exit status 1."
extension-build-failed:
  found:
    - "RuntimeError: Error building extension 'fused_adam'"
    - "3 errors detected in the compilation of \"a.cu\"."
  not: Building extension module fused_adam...
gloo-wrong-interface:
  found:
    - "RuntimeError: Gloo connectFullMesh failed with [pair.cc:799] connect [127.0.1.1]:4410: Connection refused"
    - "Warning: Unable to resolve hostname to a (local) address.\nRuntimeError: Gloo connectFullMesh failed with no error"
  not: "RuntimeError: Gloo connectFullMesh failed with [pair.cc:799] connect [10.0.0.7]:4410: Connection refused"
rendezvous-unreachable:
  found: ["torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined."]
  not: "[W socket.cpp:697] [c10d] The client socket has failed to connect to [host]:29500 (errno: 97)."
gloo-connect-failed:
  found: ["RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error"]
  not: "[Gloo] Rank 0 is connected to 1 peer ranks."
peer-lost:
  found: ["RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.7]:4410", "NCCL error: remote process exited or there was a network error"]
  not: "INFO connection closed"
collective-timeout:
  found: ["[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3, OpType=ALLREDUCE)"]
  not: watchdog_timeout=300
worker-stalled:
  found: ["INFO [shm_broadcast.py:705] No available shared memory broadcast block found in 60 seconds."]
  not: "INFO [shm_broadcast.py:264] vLLM message queue communication handle"
gpu-unused:
  found: ['level=INFO source=gpu.go:377 msg="no compatible GPUs were discovered"']
  not: level=INFO msg="looking for compatible GPUs"
no-device-detected:
  found: ["RuntimeError: Failed to infer device type"]
  not: "device type: cuda"
crashed:
  found:
    - "ggml_vulkan: Found 1 Vulkan devices\nSegmentation fault"
    - "ggml_sycl_init: found 1 device\nSegmentation fault"
    - "Aborted (core dumped)"
    - "found 1 ROCm devices\nSegmentation fault"
  not: Loading the segmentation model
accel-refused:
  found: ["error [model-too-large] It does not fit."]
  not: "warning [kernel-dropped] A kernel was left out."
error-unrecognised:
  found:
    - "0.01.200 E srv load: step failed"
    - "Failed to open the socket"
    - 'INFO:     10.0.0.1:80 - "POST /v1/completions HTTP/1.1" 500 Internal Server Error'
    - "ValueError: rank"
    - "ZE_RESULT_ERROR_OVERLAPPING_REGIONS"
    - "RuntimeError\n"
  not: "mean absolute error: 0.02"
worker-failed:
  found: ["RuntimeError: Engine core initialization failed. See root cause above."]
  not: Engine core initialization finished

fabric-manager-802:
  found:
    - "Error 802: system not yet initialized"
    - "cuInit err: 802"
  not: system initialized in 802 ms
driver-too-old:
  found:
    - "cudaErrorUnsupportedPtxVersion"
    - "pynvml.NVMLError_FunctionNotFound: Function Not Found"
    - "NCCL WARN CUDA Driver version found is 11020. Minimum requirement is 11030"
    - "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8, please update your driver"
    - "ImportError: ops.abi3.so: undefined symbol: cuTensorMapEncodeTiled"
  not: NVIDIA_REQUIRE_CUDA=cuda>=12.8
driver-insufficient:
  found:
    - "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"
    - "cudart init failure: 35"
  not: "CUDA driver version: 12.5"
driver-library-mismatch:
  found: ["nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"]
  not: "NVML library version: 550.90"
libcuda-stub-loaded:
  found:
    - "Error 34: CUDA driver is a stub library"
    - "cuInit err: 34"
  not: -L/usr/local/cuda/lib64/stubs
container-without-gpu:
  found:
    - 'docker: Error response from daemon: could not select device driver "" with capabilities: [[gpu]].'
    - "WARNING: The NVIDIA Driver was not detected.\nRuntimeError: Found no NVIDIA driver on your system."
  not: "NVIDIA Driver 550.90 detected"
driver-missing:
  found:
    - "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    - "pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded"
  not: NVIDIA-SMI 550.90
driver-not-found:
  found: ["ImportError: libcuda.so.1: cannot open shared object file: No such file or directory"]
  not: "WARNING Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open shared object file')"
gpu-not-found:
  found: ["RuntimeError: CUDA error: no CUDA-capable device is detected"]
  not: "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"
cuda-visible-devices-uuid:
  found: ["ValueError: invalid literal for int() with base 10: 'GPU-11111111-2222'"]
  not: "ValueError: invalid literal for int() with base 10: 'abc'"
driver-state-broken:
  found: ["Failed to initialize NVML: Unknown Error"]
  not: "UserWarning: Can't initialize NVML"
mps-unreachable:
  found:
    - "Unexpected error from cudaGetDeviceCount(). Error 805: MPS client failed to connect to the MPS control daemon or the MPS server"
    - "CUDA_ERROR_MPS_SERVER_NOT_READY"
  not: MPS server started
gpu-lost:
  found:
    - "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus."
    - "NVMLError_ResetRequired"
  not: GPU is loaded
triton-libcuda-not-found:
  found: ["AssertionError: libcuda.so cannot found!", "/usr/bin/ld: cannot find -lcuda: No such file or directory"]
  not: "/usr/bin/ld: cannot find -lcudart"
cuda-init-failed:
  found:
    - "UserWarning: CUDA initialization: CUDA unknown error - this may be due to an incorrectly set up environment"
    - "RuntimeError: CUDA error: initialization error"
    - "cuInit err: 999"
  not: CUDA initialization finished
gpu-arch-too-new-for-wheel:
  found:
    - "NVIDIA B200 with CUDA capability sm_100 is not compatible with the current PyTorch installation."
    - "Found GPU0 RTX 5090 which is of compute capability (CC) 12.0.\nand the hardware CCs it supports:\n- 5.0 which supports hardware CC >=5.0,<6.0"
    - "Found GPU0 RTX 5090 which is of cuda capability 12.0.\nMinimum and Maximum cuda capability supported by this version of PyTorch is\n(5.0) - (9.0)"
  not: "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1.\nMinimum and Maximum cuda capability supported by this version of PyTorch is\n(8.0) - (12.0)"
gpu-arch-too-old-for-wheel:
  found:
    - "Tesla P40 with CUDA capability sm_61 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_70 sm_75."
    - "Found GPU0 Tesla V100 which is of compute capability (CC) 7.0."
    - "PyTorch no longer supports this GPU because it is too old."
    - "Found GPU0 Tesla P40 which is of cuda capability 6.1.\nMinimum and Maximum cuda capability supported by this version of PyTorch is\n(7.0) - (12.0)"
  not: "A100 with CUDA capability sm_80 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_37 sm_50 sm_70."
no-kernel-image:
  found:
    - "RuntimeError: RMSNorm failed with error code no kernel image is available for execution on the device"
    - "CUDA error: invalid device function"
  not: kernel image loaded
gpu-arch-too-old-for-kernel:
  found:
    - "RuntimeError: FlashInfer requires GPUs with sm75 or higher"
    - "RuntimeError: Unable to load inference_core_ops op due to no compute capabilities remaining after filtering"
    - "ValueError: The quantization method awq is not supported for the current GPU. Minimum capability: 75. Current capability: 70."
    - "WARN Could not import Flash Attention enabled models: GPU with CUDA capability 7 0 is not supported\nNotImplementedError: Mistral requires Flash Attention enabled models."
  not: INFO Cannot use FlashAttention-2 backend for Volta and Turing GPUs.
bf16-unsupported:
  found: ["ptxas x.ptx, line 9; error   : Feature '.bf16' requires .target sm_80 or higher"]
  not: Casting torch.bfloat16 to torch.float16.
fp8-unsupported:
  found: ["AssertionError: fp8e4nv data type is not supported on CUDA arch < 89"]
  not: WARNING Your GPU does not have native support for FP8 computation. Weight-only FP8 will be used.
attention-kernel-unavailable:
  found: ["ImportError: FlashAttention2 has been toggled on, but it cannot be used due to the following error"]
  not: Using Flash Attention backend.
nvcc-gcc-mismatch:
  found:
    - "host_config.h:132:2: error: #error -- unsupported GNU version! gcc versions later than 12 are not supported!"
    - "[1/2] /usr/bin/nvcc -O3 -c a.cu\nstd_function.h:530:146: error: parameter packs not expanded with '...':\nFile /env/site-packages/torch/utils/cpp_extension.py"
  not: "UserWarning: There are no g++ version bounds defined for CUDA version 12.4"
nvcc-torch-mismatch:
  found:
    - "RuntimeError:\nThe detected CUDA version (11.8) mismatches the version that was used to compile\nPyTorch (12.1). Please make sure"
    - "torch cuda version ...... 12.1\nnvcc version ...... 11.5"
  not: "torch cuda version ...... 12.1\nnvcc version ...... 12.4"
nvcc-too-old-for-gpu:
  found:
    - "RuntimeError: SM 12.x requires CUDA >= 12.9"
    - "nvcc fatal   : Unsupported gpu architecture 'compute_120'"
    - "ptxas fatal : Unsupported .version 8.7; current version is '8.4'"
  not: "nvcc fatal   : Unsupported gpu architecture 'compute_35'"
nvcc-too-new-for-gpu:
  found: ["nvcc fatal   : Unsupported gpu architecture 'compute_70'"]
  not: "nvcc fatal   : Unsupported gpu architecture 'compute_120'"
cuda-toolkit-missing:
  found:
    - "/bin/sh: 1: nvcc: not found\nninja: build stopped: subcommand failed."
    - "/usr/bin/ld: cannot find -lcurand: No such file or directory"
    - "a.h:7:10: fatal error: cuda_runtime.h: No such file or directory"
    - "CMake Error: No CUDA toolset found."
  not: "/usr/bin/ld: cannot find -laio: No such file or directory"
cuda-library-mismatch:
  found:
    - "ImportError: libcudart.so.11.0: cannot open shared object file: No such file or directory"
    - "nvrtc: error: failed to open libnvrtc-builtins.so.12.1."
  not: "Plugin load returned 2 : libnccl-net.so: cannot open shared object file"
bitsandbytes-without-gpu:
  found: ["RuntimeError:\n CUDA Setup failed despite GPU being available."]
  not: "CUDA SETUP: Loading binary libbitsandbytes_cuda118.so"
duplicate-gpu-ranks:
  found: ["NCCL WARN Duplicate GPU detected : rank 2 and rank 3 both on CUDA device 41000"]
  not: "UserWarning: Found duplicate ['libcudart.so'] files"
nccl-ifname-matches-nothing:
  found: ["NCCL WARN Bootstrap : no socket interface found", "ncclSocketInit: connecting to address  with family 0 is neither AF_INET(2) nor AF_INET6(10)"]
  not: "NCCL WARN NET/IB : No IP interface found."
nccl-connect-failed:
  found: ["NCCL WARN socketStartConnect: Connect to 172.17.0.1<4411> failed : Software caused connection abort"]
  not: "NCCL INFO socketPollConnect: connect returned Connection refused, retrying (1/34)"
memlock-too-low:
  found: ["NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"]
  not: "NCCL INFO Call to ibv_reg_mr succeeded"
nccl-infiniband-misconfigured:
  found: ["NCCL WARN NET/IB : Got completion from peer 10.0.0.7<4411> with error 12, opcode 0"]
  not: "NCCL INFO Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34"
nccl-nvls-unavailable:
  found: ["NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1"]
  not: NCCL INFO NVLS multicast support is not available on dev 0
p2p-unsupported:
  found: ["NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'", "WARNING CUDART error: peer access is not supported between these two devices"]
  not: NCCL INFO P2P is disabled between connected GPUs 0 and 1.
nccl-system-error:
  found: ["RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"]
  not: "NCCL INFO Init COMPLETE"
nccl-cuda-error:
  found: ["RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)"]
  not: "NCCL INFO cudaDriverVersion 12040"
nccl-invalid-usage:
  found: ["RuntimeError: NCCL error: invalid usage (run with NCCL_DEBUG=WARN for details)"]
  not: "usage: vllm serve [-h]"
kernel-fault:
  found:
    - "RuntimeError: Norm failed with error code invalid configuration argument"
    - "NVRM: Xid (PCI:0000:01:00): 31, pid=1"
    - "Triton Error [CUDA]: an illegal memory access was encountered"
    - "CUDA error: misaligned address"
  not: Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

ofi-provider-unavailable:
  found: ["/dev/shm has only 67108864 bytes available\n|CCL_ERROR| can't create providers for name <default>"]
  not: "|CCL_ERROR| can't create providers for name shm"
ccl-transport-failed:
  found: ["EXCEPTION: failed to initialize ATL"]
  not: "|CCL_WARN| did not find MPI-launcher specific variables, switch to ATL/OFI"
ccl-shm-not-enabled:
  found: ["|CCL_ERROR| shm provider is requested through FI_PROVIDER but not requested from CCL level"]
  not: "|CCL_INFO| shm provider is requested and available"
ccl-shm-across-hosts:
  found: ["|CCL_ERROR| shm provider is requested as primary provider but global_count (4) != local_count (2)"]
  not: "|CCL_INFO| shm provider is requested but not available"
env-value-invalid:
  found: ["EXCEPTION: CCL_PROCESS_LAUNCHER: unexpected value: torch, expected values: hydra, torchrun, pmix, none", "ValueError: VLLM_PORT 'tcp://10.0.0.1:8000' appears to be a URI."]
  not: "colour: unexpected value: red, expected values: blue"
ccl-iface-unusable:
  found: ["|CCL_ERROR| internal_kvs.cpp:269 fill_local_host_ip: can't find interface eth9 to get host IP"]
  not: "|CCL_INFO| use interface eth0"
ccl-dri-by-path-missing:
  found: ["init_device_bdfs: EXCEPTION: bdfs opendir failed: could not open device directory"]
  not: "opendir failed: /models"
ccl-pidfd-unavailable:
  found: ["|CCL_WARN| pidfd is not supported, fallbacks to drmfd exchange mode", "EXCEPTION: pidfd_getfd failed: convert_from_fd: 7"]
  not: "|CCL_WARN| value of CCL_ZE_IPC_EXCHANGE changed to be sockets (default:pidfd)"
ccl-device-node-missing:
  found: ["oneCCL: ze_fd_manager.cpp:214 fill_device_fds: EXCEPTION: open failed: fd: -1"]
  not: "|CCL_DEBUG| fill_device_fds: device 0"
ccl-worker-affinity:
  found: ["EXCEPTION: unexpected worker affinity length 1, should be 2"]
  not: "|CCL_WARN| value of CCL_WORKER_COUNT changed to be 2 (default:1)"
ccl-topology-unavailable:
  found: ["|CCL_WARN| failed to get PCI device: [0:3:0:0]\nSegmentation fault"]
  not: "|CCL_WARN| topology recognition shows PCIe connection between devices."
ccl-ipc-failed:
  found:
    - "oneCCL: ze_call.cpp:28 do_call: EXCEPTION: ze error at zeMemOpenIpcHandle, code: ZE_RESULT_ERROR_INVALID_ARGUMENT"
    - "oneCCL: mem_to_ipc_handle: EXCEPTION: device_fd is invalid value"
  not: "|CCL_DEBUG| call zeMemOpenIpcHandle"
ccl-failed:
  found: ["|CCL_ERROR| sched.cpp:12 something else"]
  not: "|CCL_WARN| something else"
oneapi-setvars-shadows-pip-runtime:
  found: ["ImportError: /env/lib/libsycl.so.8: undefined symbol: urBindlessImagesImportExternalMemoryExp, version LIBUR_LOADER_0.10"]
  not: ":: oneAPI environment initialized ::"
oneapi-version-mismatch:
  found:
    - "OSError: libmkl_intel_lp64.so.2: cannot open shared object file: No such file or directory"
    - "UR_RESULT_ERROR_UNSUPPORTED_VERSION"
  not: "OSError: libGL.so.1: cannot open shared object file: No such file or directory"
ipex-torch-mismatch:
  found:
    - "ERROR! Intel® Extension for PyTorch* needs to work with PyTorch 2.8.*, but PyTorch 2.13.0+cpu is found."
    - "ImportError: /env/libintel-ext-pt-cpu.so: undefined symbol: _ZNK5torch8autograd4Node4nameEv"
  not: "Intel® Extension for PyTorch* 2.8.0"
level-zero-missing:
  found: ["OSError: libze_loader.so.1: cannot open shared object file: No such file or directory"]
  not: "ZE_LOADER_DEBUG_TRACE:Load Library of libze_intel_vpu.so.1 failed with libze_intel_vpu.so.1: cannot open shared object file"
render-group-missing:
  found:
    - "failed to open /dev/dri/renderD128: Permission denied"
    - "ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS"
  not: crw-rw---- 1 root render /dev/dri/renderD128
xpu-not-found:
  found:
    - "UserWarning: XPU device count is zero!\nRuntimeError: Failed to infer device type"
    - "RuntimeError: No XPU devices are available."
    - "zeInit: ZE_RESULT_ERROR_UNINITIALIZED"
  not: xpu device_count 2
oneapi-device-selector-invalid:
  found: ["what():  Incomplete selector!  Try 'level_zero:*' if all devices under the backend was original intention."]
  not: "Warning: ONEAPI_DEVICE_SELECTOR environment variable is set to level_zero:0."
igpu-dgpu-mix:
  found: ["| 0| Intel Arc A750 Graphics|\n| 1| Intel UHD Graphics 730|\nRuntimeError: could not create a primitive"]
  not: "| 0| Intel Arc A750 Graphics|\nRuntimeError: could not create a primitive"
xpu-kernel-build-failed:
  found:
    - "Native API returns: -11 (PI_ERROR_BUILD_PROGRAM_FAILURE)"
    - "ZE_RESULT_ERROR_MODULE_BUILD_FAILURE"
    - "IGC: Internal Compiler Error: Segmentation violation"
  not: "RuntimeError: could not create a primitive descriptor for a matmul primitive"
arc-4gb-allocation-limit:
  found:
    - "ZE_RESULT_ERROR_UNSUPPORTED_SIZE"
    - "RuntimeError: Current platform can NOT allocate memory block with size larger than 4GB! Tried to allocate 5.00 GiB"
    - "XPU out of memory. Tried to allocate 4.50 GiB. GPU 0 has a total capacity of 15.11 GiB of which 12.00 GiB is free."
  not: "XPU out of memory. Tried to allocate 4.50 GiB. GPU 0 has a total capacity of 15.11 GiB of which 15.11 GiB is free. Of the allocated memory 13.00 GiB is allocated by PyTorch"
fp64-unsupported:
  found: ["RuntimeError: Required aspect fp64 is not supported on the device"]
  not: "Warning: Native FP64 type not supported on this platform"
xpu-device-lost:
  found:
    - "RuntimeError: Native API failed. Native API returns: 20 (UR_RESULT_ERROR_DEVICE_LOST)"
    - "ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET"
  not: UR_RESULT_SUCCESS

cpu-instruction-missing:
  found: ["ERROR Shard process was signaled to shutdown with signal 4 rank=0", "llama runner process has terminated: exit status 0xc000001d"]
  not: "CUDA error: an illegal instruction was encountered"
cpu-half-unsupported:
  found: ["RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'"]
  not: "RuntimeError: \"addmm_cuda\" not implemented for 'Long'"
openmp-loaded-twice:
  found: ["OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized."]
  not: "OMP: Info #276: omp_set_nested routine deprecated"
thread-limit-reached:
  found: ["libgomp: Thread creation failed: Resource temporarily unavailable"]
  not: Reducing Torch parallelism from 16 threads to 1
numa-call-denied:
  found: ["get_mempolicy: Operation not permitted"]
  not: "chown: Operation not permitted"

uva-unavailable:
  found: ["RuntimeError: UVA is not available"]
  not: "INFO UVA is available"
filesystem-denied:
  found: ["PermissionError: [Errno 13] Permission denied: '/srv/out'"]
  not: "PermissionError: [Errno 13] Permission denied: '/.triton'"
weights-mismatch:
  found: ["error loading model: done_getting_tensors: wrong number of tensors; expected 12, got 11"]
  not: "WARNING size mismatch for lm_head.weight, which is left out"
quantization-unsupported:
  found: ["ValueError: Unknown quantization method: q9."]
  not: "WARNING awq quantization is not fully optimized yet"
chat-template-missing:
  found: ["ValueError: Cannot use chat template functions because tokenizer.chat_template is not set"]
  not: "INFO Detected the chat template content format"
prompt-too-long:
  found: ["ValueError: This model's maximum context length is 2048 tokens.", "{\"error\":{\"code\":500,\"message\":\"Context size has been exceeded.\"}}"]
  not: "INFO Using max model len 2048"
tensors-on-two-devices:
  found: ["RuntimeError: Expected all tensors to be on the same device, but found at least two"]
  not: "INFO moved all tensors to the same device"
library-missing:
  found:
    - "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
    - "ImportError: libamdhip64.so.6: cannot open shared object file"
    - "OSError: Error loading \"c10.dll\" or one of its dependencies."
  not: "WARNING libGL.so.1: cannot open shared object file"
symbol-missing:
  found: ["a.out: symbol lookup error: libx.so: undefined symbol: x_init"]
  not: "UserWarning: libx.so: undefined symbol: x_init"
package-interface-changed:
  found: ["TypeError: run() got an unexpected keyword argument 'proxies'"]
  not: "AttributeError: 'NoneType' object has no attribute 'shape'"
wrong-machine-type:
  found: ["exec /usr/bin/python3: exec format error"]
  not: "INFO exec format is ELF"
ray-node-address-mismatch:
  found: ["Error: No available node types can fulfill resource request {'node:192.0.2.1': 0.001, 'GPU': 1.0}"]
  not: "Error: No available node types can fulfill resource request {'GPU': 1.0}"
ray-placement-waits:
  found: ["INFO Waiting for creating a placement group of specs for 30 seconds."]
  not: "INFO Using the existing placement group"
ray-unreachable:
  found: ["ConnectionError: Could not find any running Ray instance."]
  not: "INFO Connected to Ray cluster."
host-name-unresolved:
  found: ["DistNetworkError: The IPv4 network addresses of (head, 29500) cannot be retrieved (gai error: -2)"]
  not: "[W socket.cpp:1] The IPv6 network addresses of (head, 29500) cannot be retrieved"
hip-target-not-built:
  found:
    - "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat"
    - 'level=WARN msg="amdgpu is not supported" gpu_type=gfx803'
  not: "RuntimeError: CUDA error: invalid device function"
kfd-access-denied:
  found: ["Unable to open /dev/kfd read-write: Permission denied"]
  not: "opened /dev/kfd read-write"
kfd-missing:
  found: ["Unable to open /dev/kfd read-write: No such file or directory"]
  not: ROCk module is loaded
hip-gpu-not-found:
  found: ["RuntimeError: No HIP GPUs are available"]
  not: "RuntimeError: No CUDA GPUs are available"
hip-ipc-failed:
  found: ["NCCL WARN hipIpcGetMemHandle failed : invalid argument"]
  not: "hipIpcGetMemHandle: Returned hipSuccess"
hip-call-failed:
  found: ["Memory access fault by GPU node-1 on address 0x7f00", "RuntimeError: HIP error: invalid argument", "amdgpu: ring gfx_0.0.0 timeout, signaled seq=1"]
  not: "RuntimeError: HIP error: out of memory"
cuda-error-804:
  found: ["ggml_cuda_init: failed to initialize CUDA: forward compatibility was attempted on non supported HW", "cuInit err: 804"]
  not: "cuInit err: 8040"
cuda-error-803:
  found: ["Error 803: system has unsupported display driver / cuda driver combination", "cuInit err: 803"]
  not: "cuInit err: 80"
gpu-hardware-fault:
  found: ["RuntimeError: CUDA error: uncorrectable ECC error encountered", "NVRM: Xid (PCI:0000:01:00): 48, pid=1"]
  not: "Error 214 from the proxy"
vgpu-feature-missing:
  found: ["CUDA_ERROR_DEVICE_NOT_LICENSED"]
  not: "Error 102 from the proxy"
cuda-feature-unsupported:
  found: ["RuntimeError: CUDA driver error: operation not supported"]
  not: "OSError: [Errno 95] Operation not supported"
kernel-image-refused:
  found: ["RuntimeError: Triton Error [CUDA]: device kernel image is invalid"]
  not: "RuntimeError: HIP error: device kernel image is invalid"
container-toolkit-old:
  found: ["Unexpected error from cudaGetDeviceCount(). Error 500: named symbol not found"]
  not: "Error 500: Internal Server Error"
gpu-job-timed-out:
  found: ["CUDA error: the launch timed out and was terminated"]
  not: "the launch timed out after 600 s"
graph-capture-failed:
  found: ["CUDA error: operation not permitted when stream is capturing"]
  not: "CUDA error: operation failed due to a previous error during capture"
gpu-permission-denied:
  found: ["Failed to initialize NVML: Insufficient Permissions"]
  not: "Failed to initialize NVML: Unknown Error"
math-library-failed:
  found: ["RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"]
  not: CUBLAS_STATUS_SUCCESS
kernel-lacks-this-gpu:
  found: ["ptxas x.ptx, line 3; error : Instruction 'wgmma' not supported on .target 'sm_120'"]
  not: ".target sm_120"
nccl-version-mismatch:
  found: ["NCCL WARN Mismatched NCCL version detected : rank 1 version 22705 rank 0 version 22803"]
  not: NCCL version 2.27.5
nccl-network-plugin-missing:
  found: ["NCCL WARN Error: network gIB not found."]
  not: "NCCL INFO Failed to initialize any NET plugin"
nccl-internal-error:
  found: ["ncclInternalError: Internal check failed."]
  not: "ncclSystemError: System call failed"
xpu-call-failed:
  found: ["level_zero backend failed with error: 2147483646 (UR_RESULT_ERROR_UNKNOWN)", "RuntimeError: UR error"]
  not: UR_RESULT_SUCCESS
xpu-operation-unsupported:
  found: ["RuntimeError: could not create a primitive descriptor for a matmul primitive"]
  not: "RuntimeError: could not create a primitive"
xpu-free-memory-query-unsupported:
  found: ["RuntimeError: The device (Intel(R) Graphics) doesn't support querying the available free memory."]
  not: "INFO querying the available free memory"
xpu-driver-fault:
  found: ["Abort was called at 62 line in file:"]
  not: Abort was called by the user
model-format-wrong:
  found: ["gguf_init_from_file: invalid magic characters 'tjgg'"]
  not: "invalid magic characters 'vers'"
model-load-failed:
  found: ["ValueError: Failed to load model from file: a.gguf"]
  not: "loading model from a.gguf"
setting-invalid:
  found: ["ValueError: max_num_batched_tokens (8) is smaller than max_model_len (64)."]
  not: "WARNING 8 is smaller than max_model_len"
values-not-finite:
  found: ["RuntimeError: probability tensor contains either `inf`, `nan` or element < 0"]
  not: "probability tensor is fine"
index-out-of-range:
  found: ["Assertion `srcIndex < srcSelectDimSize` failed."]
  not: "IndexError: list index out of range"
load-timed-out:
  found: ["Error: timed out waiting for llama runner to start - progress 0.10"]
  not: "waiting for llama runner to start responding"
certificate-untrusted:
  found: ["[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed"]
  not: "certificate verified"
module-shadowed:
  found: ["ModuleNotFoundError: No module named 'vllm.engine'; 'vllm' is not a package"]
  not: "ModuleNotFoundError: No module named 'vllm'"
submodule-missing:
  found: ["ModuleNotFoundError: No module named 'vllm._C'"]
  not: "ModuleNotFoundError: No module named 'vllm'"
install-incomplete:
  found:
    - "Error: no suitable llama servers found"
    - "ImportError: cannot import name 'LLM' from 'vllm' (unknown location)"
    - "WARNING Failed to import from vllm._C with ModuleNotFoundError('x')\nValueError: Model architectures ['A'] are not supported for now."
  not: "found suitable llama servers"
operator-not-registered:
  found: ["NotImplementedError: Could not run 'x::y' with arguments from the 'CUDA' backend."]
  not: "Could not run the tests"
python-version-unsuitable:
  found: ["TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'"]
  not: "TypeError: unsupported operand type(s) for +: 'int' and 'str'"
library-not-mappable:
  found: ["ImportError: a.so: failed to map segment from shared object"]
  not: "mapped segment from shared object"
user-unknown:
  found: ["KeyError: 'getpwuid(): uid not found: 1000'"]
  not: "KeyError: 'uid'"
program-missing:
  found: ["exec: \"serve\": executable file not found in $PATH"]
  not: "a.sh: line 2: nvcc: command not found"
could-not-start:
  found: ["llama runner process has terminated: exit status 127"]
  not: "exit status 1270"
container-hook-failed:
  found: ["nvidia-container-cli: initialization error: load library failed: libnvidia-ml.so.1"]
  not: "nvidia-container-cli info"
model-import-failed:
  found: ["ValueError: Model architectures ['A'] failed to be inspected."]
  not: "INFO inspecting model architecture"
context-failed:
  found: ["ValueError: Failed to create llama_context"]
  not: "constructing llama_context"
cuda-call-failed:
  found: ["RuntimeError: CUDA driver error: invalid argument"]
  not: "CUDA error: unknown error"
nvml-query-failed:
  found: ["pynvml.NVMLError_NotSupported: Not Supported"]
  not: "WARNING NVMLError_NotSupported"
ptx-build-failed:
  found: ["RuntimeError: PassManager::run failed"]
  not: "ptxas info : Used 14 registers"
runner-died:
  found: ["Error: Post \"http://127.0.0.1:11434/api/chat\": EOF"]
  not: "POST \"/api/chat\" 200"
wheel-build-failed:
  found: ["ERROR: Failed building wheel for a"]
  not: "Building wheel for a"
gpu-required:
  found: ["RuntimeError: GPU is required to run this model"]
  not: "WARNING a GPU is required to go fast"
mmap-unsupported:
  found: ["OSError: No such device (os error 19)"]
  not: "No such file or directory (os error 2)"
proxy-in-the-way:
  found:
    - "ValueError: Unknown scheme for proxy URL URL('socks://127.0.0.1:1080/')"
  not: "INFO using the proxy URL"
python-fault:
  found:
    - "Loading failed: 'A' object has no attribute 'b'"
    - "AttributeError: 'A' object has no attribute 'b'"
    - "File \"/vllm/engine/a.py\"\nKeyError: 'b'"
  not: "except KeyError as error"
import-failed:
  found:
    - "/usr/bin/python3: No module named sglang"
    - "ImportError: it broke"
  not: "Ignore import error"
file-not-found:
  found:
    - "FileNotFoundError: [Errno 2] No such file or directory: 'a/b.txt'"
  not: "except FileNotFoundError as error"
shapes-differ:
  found:
    - "RuntimeError: shape '[2, 3]' is invalid for input of size 8"
  not: "the shape is [2, 3]"
compile-failed:
  found:
    - "torch._dynamo.exc.InternalTorchDynamoError: it broke"
  not: "raise torch._dynamo.exc.Unsupported("
file-unreadable:
  found:
    - "json.decoder.JSONDecodeError: Expecting value"
  not: "except JSONDecodeError as error"
warm-up-failed:
  found:
    - "AssertionError: res=<Response [503]>"
  not: "res=<Response [200]>"
dtypes-differ:
  found:
    - "RuntimeError: expected scalar type Half but found Float"
  not: "dtype=Half"
locale-not-utf8:
  found:
    - "UnicodeDecodeError: 'gbk' codec can't decode byte 0x80"
  not: "UnicodeDecodeError: 'utf-8' codec can't decode byte 0x80"
platform-unsupported:
  found:
    - "ModuleNotFoundError: No module named 'fcntl'"
  not: "ModuleNotFoundError: No module named 'resources'"
rank-variables-invalid:
  found:
    - "KeyError: 'LOCAL_RANK'"
  not: "KeyError: 'rank'"
chat-template-refused:
  found:
    - "jinja2.exceptions.TemplateError: no"
  not: "Using the Jinja template"
validation-failed:
  found:
    - "ValidationError: 1 validation error for ModelConfig"
  not: "validation passed for ModelConfig"
vulkan-driver-missing:
  found:
    - "vk::createInstance: ErrorIncompatibleDriver"
  not: "ggml_vulkan: Found 1 Vulkan devices"
vulkan-call-failed:
  found:
    - "vk::Queue::submit: ErrorDeviceLost"
    - "vk::createInstance: ErrorInitializationFailed"
  not: "vk::Queue::submit: Success"
device-node-missing:
  found:
    - "error gathering device information while adding custom device \"/dev/dri\": no such file"
  not: "adding custom device /dev/dri"
container-daemon-unreachable:
  found:
    - "Cannot connect to the Docker daemon at unix:///var/run/docker.sock"
  not: "Connected to the Docker daemon"
image-unavailable:
  found:
    - "no matching manifest for linux/arm64/v8"
  not: "pulling manifest"
killed-from-outside:
  found:
    - "Container llm failed startup probe, will be restarted"
  not: "Container llm passed its startup probe"
library-version-mismatch:
  found:
    - "OSError: [WinError 127] The specified procedure could not be found."
  not: "OSError: [WinError 1271] no"
hip-atomics-missing:
  found:
    - "Pcie atomics not enabled, hostcall not supported"
  not: "PCIe atomics enabled"
collective-backend-missing:
  found:
    - "RuntimeError: Distributed package doesn't have NCCL built in"
  not: "NCCL is built in"
gpu-reset:
  found:
    - "NVRM: Xid (PCI:0000:01:00): 119, pid=1"
  not: "NVRM: Xid (PCI:0000:01:00): 11, pid=1"
xpu-kernel-driver-missing:
  found:
    - "Your graphics device e20b is not officially supported by xe driver. Use xe.force_probe=e20b"
  not: "xe: probe done"
resizable-bar-off:
  found:
    - "WARNING: Small BAR detected for device 0000:03:00.0\nBus error"
  not: "Resizable BAR detected"
level-zero-too-old:
  found:
    - "libccl.so.1: undefined symbol: zesInit"
  not: "libccl.so.1: undefined symbol: other"
hip-code-refused:
  found:
    - "RuntimeError: HIP error: invalid device function"
  not: "RuntimeError: CUDA error: invalid device function"
worker-vanished:
  found:
    - "Worker proc VllmWorker-1 died unexpectedly"
  not: "Worker proc VllmWorker-1 started"
image-tokens-differ:
  found:
    - "ValueError: Image features and image tokens do not match"
  not: "image tokens: 729"
kernel-needs-device-feature:
  found:
    - "RuntimeError: Kernel is incompatible with all devices in devs"
  not: "Kernel is compatible with all devices"
name-missing:
  found:
    - "ImportError: cannot import name 'Example' from 'demo' (/src/demo/__init__.py)"
  not: "ImportError: cannot import name 'Cache' from 'transformers' (/venv/site-packages/transformers/__init__.py)"
exception-located:
  found:
    - "  File \"/env/vllm/attention.py\", line 3, in forward\nRuntimeError: it broke"
  not: "RuntimeError: it broke"
memory-fault:
  found:
    - "Segmentation fault (core dumped)"
    - "(Exit code: 18446744072635812000). Unknown error."
  not: "Loading the segmentation model"
triton-missing:
  found:
    - "RuntimeError: Cannot find a working triton installation."
    - "ModuleNotFoundError: No module named 'triton'\n"
    - "INFO Triton not installed or not compatible"
  not: "ModuleNotFoundError: No module named 'triton_kernels'"
no-distribution:
  found:
    - "No solution found when resolving dependencies:"
    - "ERROR: No matching distribution found for torch==2.1.2"
  not: "Found a matching distribution"
build-isolated:
  found:
    - "Getting requirements to build wheel ... error\nModuleNotFoundError: No module named 'torch'"
  not: "ModuleNotFoundError: No module named 'torch'"
invariant-broken:
  found:
    - "panic: runtime error: index out of range [3] with length 3"
  not: "No panic here"
program-not-started:
  found:
    - "run-detectors: unable to find an interpreter for ./model.llamafile"
  not: "run-detectors: found an interpreter"
traceback-cut-short:
  found: ['File "/env/site-packages/peft/tuners.py", line 3, in <module>']
  not: 'File "/home/me/run.py", line 3, in <module>'
