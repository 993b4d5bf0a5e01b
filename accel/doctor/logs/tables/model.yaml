# Settings and the model. docs/explain.md describes the format.
signatures:
  - code: heads-not-divisible-by-tp
    source: vLLM, TGI and DeepSpeed
    match:
      - attention heads ({heads:int}) must be divisible by tensor parallel size ({ranks:int})
      - <num_heads|num_key_value_heads> must be divisible by num_shards
      - the attention_heads require to be divisible by the world_size
    summary: The attention heads cannot be split evenly over the ranks.
    detail: There are {heads} heads and {ranks} ranks.
    check: Divide num_attention_heads, in the model's config.json, by the number of ranks.
    fix: >-
      Choose a --tensor-parallel-size that divides the heads, and use pipeline stages for the rest.
  - code: weights-not-divisible-by-tp
    source: vLLM and SGLang
    match:
      - "AssertionError: {:int} is not divisible by {:int}"
      - input size is not aligned with the quantized weight shape
      - is not divisible by <weight quantization block|min_thread_>
    summary: A weight, or its quantization groups, cannot be split evenly over the ranks.
    check: Launch with half the ranks. If the error goes, this is it.
    fix: Lower --tensor-parallel-size, and use pipeline stages for the rest.
    candidates: [{code: heads-not-divisible-by-tp, when: "matches(text, 'Assertion')"}, {code: quantization-unsupported, when: "matches(text, 'quantiz|min_thread')"}]
  - code: too-few-devices
    source: vLLM, TGI and torch
    match:
      - number of required {} exceeds the total number of available
      - is larger than the number of available GPUs
      - to less than max local gpu count
      - sharded is true but only found {:int}
      - "error: invalid device ordinal"
    candidates:
      - {code: ray-node-address-mismatch, when: "matches(text, 'required')"}
      - {code: engine-bug, when: "matches(text, 'ordinal')"}
    when: not in_warning
    summary: The launch needs more devices than the process can see.
    check: Count the devices that `accel devices`, or `ray status`, shows.
    fix: >-
      Lower the parallel sizes, or expose more devices. `accel devices` lists those that are
      visible.
  - code: context-too-long
    source: vLLM and SGLang
    match: "is greater than the derived <max_model_len|context_length>"
    when: not in_warning
    summary: The context that was asked for is longer than the model's own.
    fix: Leave out --max-model-len, or give no more than the config's max_position_embeddings.
  - code: attention-backend-unsuitable
    source: vLLM
    match:
      - No valid attention backend found
      - is not valid for this configuration. Reason
      - does not support attention logits soft capping
    candidates: [{code: engine-bug, when: "'No valid' in text"}, {code: setting-invalid, when: "matches(text, 'configuration')"}, {code: package-missing, when: "matches(text, 'soft')"}]
    summary: The attention kernels on offer lack something that this model needs on this device.
    check: Launch with another --attention-backend.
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
    match: Cannot re-initialize {} in forked subprocess
    summary: A worker was forked from a process that had already used the device.
    check: Start the workers with spawn. If that works, this is it.
    fix: Start workers with spawn. In vLLM, `export VLLM_WORKER_MULTIPROC_METHOD=spawn`.
  - code: main-guard-missing
    source: Python's multiprocessing
    match: has finished its bootstrapping phase
    summary: Each spawned worker runs the script's launch again.
    fix: "Put the launch under `if __name__ == '__main__':`."
  - code: flag-unknown
    source: argparse, clap and llama.cpp
    match: "error: <unrecognized arguments|unexpected argument|invalid argument: -|unknown argument>"
    summary: This version of the engine does not know one of the flags, or its value.
    check: The engine's --help does not list the flag, or that value.
    fix: Compare the command with its --help. A blank after a line's closing \ gives this too.
  - code: script-windows-text
    source: bash and env
    match: ['$\r: command not found', "^M: bad interpreter", 'bash\r: No such file']
    summary: The launch script has Windows line ends.
    check: "`file SCRIPT` says CRLF."
    fix: Save it with LF line ends, for example with `dos2unix`.
  - code: model-access-denied
    source: huggingface_hub and transformers
    match: [Cannot access gated repo, trying to access a gated repo, "GatedRepoError:"]
    summary: The model is gated, and the job has no token that opens it.
    check: "`hf auth whoami` where the job runs, and the model's page under that account."
    fix: Accept the model's terms on its page, then set HF_TOKEN where the job runs.
    explains: [model-not-found, hub-unreachable]
  - code: model-not-found
    source: huggingface_hub and transformers
    match:
      - is not a local folder and is not a valid model identifier
      - Repo id must be in the form
      - Loading a checkpoint for MP=0
      - "RepositoryNotFoundError:"
      - does not appear to have a file named
      - Invalid repository ID or local directory specified
      - failed to open GGUF file
    candidates:
      # The hub answers alike for a private repository and for none.
      - {code: model-access-denied, when: "matches(text, 'identifier|Repository|repository')", likely: bad_login}
      - code: model-format-wrong
        when: matches(text, 'file named|repository ID')
        likely: &other-format "matches(before + after, r'(?i)gguf|ggml|-(exl[23]|mlx|onnx)\\b')"
      - {code: hub-unreachable, when: "matches(text, 'file named|repository ID')"}
      - {code: filesystem-denied, when: "matches(after, '(?i)denied')"}
      - {code: model-file-damaged, when: "matches(text, 'MP=0')"}
    check: "`ls -lL` on the path, as the job's user and inside its container."
    summary: >-
      The model's name is neither a complete model on disk nor a repository that the job can see.
    fix: >-
      Check the spelling. In a container, mount the folder and give its path inside the container.
  - code: hub-unreachable
    source: huggingface_hub and transformers
    match: ["We couldn't connect to ... to load", "LocalEntryNotFoundError:"]
    summary: The model is not in the cache, and the hub cannot be reached.
    check: "`curl -I https://huggingface.co` where the job runs."
    fix_for: {ollama: "Set HTTPS_PROXY, and never HTTP_PROXY, for the server; and pull again, which resumes."}
    fix: Set HTTPS_PROXY or HF_ENDPOINT, or download the model elsewhere and give its folder.
    candidates: [model-not-found, model-access-denied]
  - code: architecture-unknown
    source: transformers, vLLM, TGI and llama.cpp
    match:
      - Transformers does not recognize this architecture
      - Model architectures ... are not supported for now
      - "Error: Unsupported model type"
      - "unknown model architecture:"
    candidates: [{code: model-format-wrong, when: "matches(after, '^ *.(clip|flux|sd|.$)')", likely: "true"}, {code: package-version-conflict, when: "matches(text, 'Transformers')"}, {code: checkpoint-layout-unknown, when: "matches(text, 'for now|model type')"}]
    summary: This version of the engine does not know the model's architecture.
    check: Compare the model's release date with the engine's.
    fix_for:
      ollama: Upgrade ollama to a release newer than the model, or take the model from its library.
      llama.cpp: Upgrade llama.cpp, or the program that bundles it, to a release newer than the model.
    fix: Upgrade the engine and transformers to releases newer than the model.
  - code: remote-code-required
    source: transformers
    match:
      - contains custom code which must be executed
      - requires you to execute the configuration file
    summary: The model needs its own Python code, which the launch has not allowed.
    check: The model's config.json has an auto_map.
    fix: Read that code, and add --trust-remote-code if you trust it.
    # On Windows the prompt for consent fails first, for want of SIGALRM.
    explains: [package-interface-changed]
  - code: model-file-damaged
    source: safetensors, torch and llama.cpp
    match:
      - Error while deserializing header
      - PytorchStreamReader failed reading
      - "UnpicklingError: invalid load key"
      - data is not within the file bounds
      - <invalid magic characters|failed to read magic>
    summary: A weight file is cut short, or is a Git LFS pointer.
    check: Compare the files' checksums with the repository's.
    fix: Compare the files' sizes with the repository's, and download those that differ again.
    candidates: [{code: model-format-wrong, when: "matches(text + after, '(?i)magic|load key|TooLarge|too large')"}]
  - code: model-file-damaged
    source: llama.cpp, ollama and Python
    match: [model is corrupted or incomplete, digest mismatch, invalid file magic, "SafetensorError: ... incomplete metadata"]
    candidates: [{code: model-format-wrong, when: "'magic' in text", likely: "true"}]
  - code: architecture-unknown
    source: llama.cpp, ollama, transformers and SGLang
    match:
      - <unknown pre-tokenizer type|Unrecognized configuration class|has no SGlang implementation>
      - not supported by your version of Ollama
      - "configuration_auto.py ... KeyError:"
      - "rope_scaling must be a dictionary with"
      - data did not match any variant of untagged enum
      - Model architecture ... not supported
      - "has invalid ggml type"
    candidates: [package-version-conflict, checkpoint-layout-unknown]
  - code: checkpoint-layout-unknown
    source: the engines' loaders
    summary: The checkpoint's tensors are not those that this version of the engine expects.
    check: Load the model's original release with the same engine. If that works, it is this file.
    fix: >-
      Upgrade the engine. If the checkpoint was converted, merged or quantized by another tool, take
      one that was made for this engine.
  - code: adapter-for-another-model
    source: PEFT
    summary: The adapter was trained on another base model, or with another rank.
    check: Compare base_model_name_or_path and r in adapter_config.json with the launch.
    fix: Load it on the model that its adapter_config.json names.
  - code: image-tokens-differ
    kind: symptom
    source: vLLM and transformers
    match: [multimodal tokens to, Image features and image tokens do not match]
    when: not in_warning
    summary: The processor and the model count an image's tokens differently.
    candidates: [package-version-conflict, engine-bug]
    fix: A prompt that was cut short gives this too.
  - code: weights-mismatch
    kind: symptom
    source: llama.cpp, vLLM, SGLang, TGI and torch
    match:
      - "<wrong number of tensors|error loading model: missing tensor|check_tensor_dims: tensor>"
      - <There is no module or parameter named|weights were not initialized from checkpoint>
      - <size mismatch for|error loading model hyperparameters|loading state_dict for>
      - "RuntimeError: weight {} does not exist"
      - "KeyError: {}.<weight|qweight|scales|weight_scale>"
      - "error loading model vocabulary: invalid"
      - "in <load_weights|weight_loader> ... <KeyError|AssertionError>"
      - <assert param_data.shape ==|Attempted to load weight>
    when: not in_warning
    summary: The weights do not fit the model that the engine built.
    candidates:
      - {code: adapter-for-another-model, when: "matches(after, 'lora_[AB]|PeftModel')"}
      - checkpoint-layout-unknown
      - {code: architecture-unknown, likely: "matches(text, 'hyperparameters|wrong number')"}
      - model-file-damaged
    fix: The message names the first tensor that differs.
  - code: quantization-unsupported
    source: vLLM, SGLang and transformers
    match:
      - <Unknown quantization method|Unknown quantization type|Cannot find the config file for>
      - quantization is currently not supported in
      - does not match the quantization method specified
      - is not supported for quantization method
    candidates: [{code: model-not-found, when: "'config file' in text"}, {code: package-version-conflict, when: "matches(text, 'Unknown')"}, {code: setting-invalid, when: "matches(text, 'match|for quantization')"}]
    when: not in_warning
    summary: The engine cannot use this quantization with this checkpoint, dtype or device.
    check: Load the model's unquantized release, or a smaller one of its family. If that works, this is it.
    fix: >-
      Leave out --quantization, which the checkpoint's config gives. Failing that, upgrade the
      engine or take a checkpoint in a format that it lists for your device.
  - code: chat-template-missing
    source: transformers and vLLM
    match: [default chat template is no longer allowed, tokenizer.chat_template is not set]
    summary: The model has no chat template, as is usual for a base model.
    check: The model has no chat_template.jinja, and no chat_template in its tokenizer_config.json.
    fix: Use its instruct release, give --chat-template, or send plain completions.
  - code: prompt-too-long
    source: vLLM and llama.cpp
    match: [maximum context length is, exceeds the available context size, Context size has been exceeded, "exceed context window of", is longer than the maximum model length, "max_tokens must be at least 1, got -"]
    when: not in_warning
    summary: A request is longer than the context that the server was started with.
    check: A short request works.
    fix: Shorten the request, or start the server with a longer context.
    candidates: [{code: kv-cache-too-small, when: "matches(text, 'has been exceeded')"}]
  - code: tensors-on-two-devices
    source: torch
    match: Expected all tensors to be on the same device
    summary: One operation got tensors from two devices.
    check: The program, and not an engine, places the model and its inputs.
    fix: Move the inputs to the model's device, or keep the model on one device.
    candidates:
      - {code: engine-bug, likely: launch.pins_packages}
      - package-version-conflict
  - code: hub-unreachable
    source: requests, httpx and Go
    match: ["host=huggingface.co ... Max retries exceeded", "pull model manifest: ... <dial tcp|TLS handshake|x509>"]
    when: not in_warning
    candidates: [proxy-in-the-way]
  - code: model-format-wrong
    source: llama.cpp and transformers
    match:
      - <is this really a GGML file|is this really a GGUF file|GGUFv1 is no longer supported|bad magic>
      - "invalid magic characters<|:> <tjgg|lmgg|ggjt|PK>"
      - "gguf ... is not a valid JSON file"
    when: not matches(before, '00000000, 00000000')
    summary: The file is in a format that this engine does not read, such as GGML in the place of GGUF.
    check: "`head -c 4 FILE` prints GGUF for a file that llama.cpp reads."
    fix: Download the model in the engine's own format, or convert it.
    explains: [model-file-damaged]
    candidates: [model-file-damaged]
  - code: model-not-found
    source: transformers, vLLM and ollama
    match:
      - <Error no file named|Cannot find any model weights|Should have a model_type key|Incorrect path_or_model_id>
      - <Can't load the configuration of|Can't load tokenizer for|Model path does not exist>
      - "<pull model manifest: file does not exist|not found, try pulling it first>"
      - "No such file or directory: {}.<safetensors|gguf>"
    candidates:
      - code: model-format-wrong
        when: matches(text, 'no file named|any model weights|model_type|t load')
        likely: *other-format
      - {code: architecture-unknown, when: "matches(text, 'model_type')"}
      - {code: hub-unreachable, when: "matches(text, 't load|any model weights|manifest')"}
  - code: model-load-failed
    kind: symptom
    source: llama.cpp and its bindings
    match: [failed to load model from, unable to load model, Could not load Llama model from path, error loading model /, unexpectedly reached end of file, failed to read tensor info]
    summary: The model did not load.
    candidates:
      # A file that was opened, or that ollama keeps, is there.
      - {code: model-not-found, when: "not file_opened and not matches(after, 'blobs.sha256')", likely: "matches(before, 'llama_model_loader: $')"}
      - architecture-unknown
      - {code: model-file-damaged, likely: "matches(text, 'end of file') and not old_format"}
      - {code: model-format-wrong, likely: "old_format or matches(after, r'ggmlv?\\d|\\.bin\\b')"}
      - weights-do-not-fit
    relays: true
    fix: The loader's own line, above this one, gives the reason.
  - code: flag-unknown
    source: argparse, clap, llama.cpp and Go
    match:
      - "<error while handling argument|error: argument -|error: invalid value|error: invalid parameter for argument>"
      - "<flag provided but not defined|Error: unknown flag|error: ambiguous option|Error: No such option>"
      - "error: the following arguments are required"
    candidates: [setting-invalid]
    when: not matches(before, r'\w$')
  - code: setting-invalid
    source: vLLM, SGLang and llama.cpp
    match:
      - <is smaller than max_model_len|exceeds available Mamba cache blocks|V cache quantization requires flash_attn>
      - "<auto tool choice requires|--enable-auto-tool-choice requires|invalid tool call parser>"
      - "Error: VLLM_USE_V1=1 is not supported with"
    when: not in_warning
    candidates: [{code: kv-cache-too-small, when: "'Mamba' in text"}, {code: feature-unsupported, when: "'V1' in text"}]
    summary: The engine refuses a setting or a field of the model's config, alone or beside another.
    check: The error, or the line below it, names the setting.
    fix: Change the value that the message names. If it is in the model's config, upgrade the engine.
  - code: too-few-devices
    source: TGI, vLLM and torch
    match: [Each process is one gpu, "local rank {:int} is out of bounds", "AssertionError: Invalid device id", "device >= 0 && device < num_gpus"]
    candidates: [engine-bug]
  - code: values-not-finite
    source: torch's samplers
    match: probability tensor contains either
    summary: The model's outputs overflowed or became NaN, as float16 makes some models do.
    fix: Run it in bfloat16 or float32, and with a temperature above 0 if it samples.
    check: It works on one device in float32.
    candidates: [kernel-bug, model-file-damaged]
    explains: [kernel-fault]
  - code: index-out-of-range
    source: torch's indexing kernels
    match: [srcIndex < srcSelectDimSize, index out of range in self, "index out of bounds ... failed", vectorized gather kernel index out of bounds]
    summary: An index is beyond its table, such as a token beyond the vocabulary or a position beyond the context.
    check: On the CPU the same input raises an IndexError.
    fix: Use the model's own tokenizer, and keep inputs within its max_position_embeddings.
    candidates: [engine-bug]
    explains: [kernel-fault, math-library-failed]
  - code: load-timed-out
    source: ollama and vLLM
    match: [timed out waiting for llama runner to start, Timed out waiting for engine core processes]
    summary: The model took longer to load than the engine waits.
    fix: Keep the model on a faster disk, or raise OLLAMA_LOAD_TIMEOUT or VLLM_ENGINE_READY_TIMEOUT_S.
    check: The disk or a compiler is busy until the time runs out.
    candidates: [engine-bug, host-memory-exhausted]
  - code: certificate-untrusted
    source: Python and Go
    match: [CERTIFICATE_VERIFY_FAILED, certificate signed by unknown authority]
    summary: A server's certificate is not trusted, as behind a proxy that inspects traffic.
    check: "`curl -v` on the address shows an issuer that is not a public one."
    fix: Point SSL_CERT_FILE and REQUESTS_CA_BUNDLE at your organisation's certificates.
    explains: [hub-unreachable]
  - code: architecture-unknown
    source: transformers, MLX and llama.cpp's converter
    match:
      - "<Tokenizer|Processor> class {} does not exist"
      - Model type {} not supported
      - "Model {} is not supported$"
      - <unknown projector type|may be incompatible with your version of Ollama|requires a newer version of Ollama>
    when: not in_warning
    candidates: [package-version-conflict, model-file-damaged]
  - code: model-file-damaged
    source: SentencePiece, torch and huggingface_hub
    match: [model_proto->ParseFromArray, Unable to load weights from pytorch checkpoint, Consistency check failed]
    candidates: [model-format-wrong, package-version-conflict]
  - code: model-access-denied
    source: huggingface_hub and TGI
    match: ["<401|403> Client Error ... huggingface.co", "is restricted. You must", is restricted and you are not in the authorized list]
    when: not in_warning and not missing_repository
    candidates: [{code: model-not-found, when: "matches(text, 'Client')"}, {code: hub-unreachable, when: "matches(text, '403')"}]
  - code: hub-unreachable
    source: huggingface_hub, its downloaders and Harmony
    match: [429 Client Error, CAS service error, error downloading or loading vocab file, An error occurred while downloading using hf_transfer]
    when: not in_warning
    advice: A 429 is the hub's rate limit, which HF_TOKEN raises. HF_HUB_DISABLE_XET=1 downloads over plain HTTPS.
    candidates: [{code: proxy-in-the-way, when: "'429' not in text"}]

clues:
  file_opened: [loaded meta data with, "gguf_init_from_{}: <tensor|failed to read|invalid>"]
  old_format: ["loading model from {}.bin", "invalid magic number 6767"]
  bad_login: [Invalid credentials, User Access Token ... expired]
  missing_repository: Repository Not Found
