# What an exception's class, its wording and its frames say, where its message is not known.
# docs/explain.md describes the format.
signatures:
  - code: engine-bug
    source: the engines' own code
    summary: The engine's own code is wrong for this model, input or combination of settings.
    check: The last frame is in the engine, and a fresh environment fails in the same place.
    fix: Try the newest release, or the last one that worked, and report it with the traceback.
  - code: feature-unsupported
    source: the engines' own checks
    summary: This version of the engine does not implement what the launch asks of it.
    check: Launch with no optional flag. If that works, add them back one at a time.
    fix: Turn off what the message names, or upgrade the engine.
  - code: path-missing
    source: strerror(3)
    summary: A file or folder that the job was given is not there.
    check: "`ls -l` on the path, from the job's working folder and inside its container."
    fix: Give an absolute path. In a container, mount it.

  - code: python-fault
    kind: error
    source: Python's built-in exceptions
    match: ["<Attribute|Type|Name|UnboundLocal|Index|ZeroDivision|Recursion|Syntax>Error:"]
    when: not in_warning and not matches(before, r'\w$')
    summary: Python code met an object or a value that it was not written for.
    candidates:
      - {code: python-version-unsuitable, when: "matches(text, 'Syntax')"}
      # An engine pins its packages, so a fault is likelier its own. A model's code pins nothing.
      - {code: package-version-conflict, when: "not matches(text, 'Unbound|Zero')", likely: model_code}
      - {code: engine-bug, likely: "launch.pins_packages or matches(text, 'Name|Index') or matches(after, 'NoneType|undefined')"}
      - {code: architecture-unknown, when: loading}
    relays: true
    fix: The traceback's last frame shows whose code it is.
  - code: python-fault
    kind: error
    source: Python's KeyError and AssertionError, in an engine
    match: ["KeyError:", AssertionError]
    # An assertion that has a sentence is read by its words.
    when: not in_warning and (text == 'KeyError:' or not matches(after, '[a-z]+ [a-z]+ [a-z]'))
    candidates:
      - {code: checkpoint-layout-unknown, when: "loading or matches(after, 'layers|weight|[.]bias')", likely: "matches(after, 'layers|weight|[.]bias')"}
      - {code: architecture-unknown, when: &model-type "matches(after, '^ *.(gemma|qwen|llama|glm|mistral|deepseek)')", likely: *model-type}
      - engine-bug
      - {code: package-version-conflict, likely: model_code}
  - code: python-fault
    kind: error
    source: the messages of Python's built-in exceptions, passed on without their class
    match: [object has no attribute, "object is not <callable|subscriptable|iterable>", "positional <argument|arguments> but", values to unpack, cannot access local variable]
    when: not in_warning
    candidates:
      - package-version-conflict
      - {code: engine-bug, likely: "matches(before + text, 'NoneType|local variable|.(str|list|int). $')"}
  - code: import-failed
    kind: error
    source: Python's ImportError, and SGLang's loader of its kernels
    match: ["ImportError:", Could not load any common_ops library]
    when: not in_warning
    summary: A module did not import.
    candidates:
      - {code: extension-abi-mismatch, when: "matches(text, 'common_ops')"}
      - {code: library-missing, when: "matches(text, 'common_ops')"}
      - {code: package-missing, likely: "matches(after, '(?i)install|not found|not available') and not matches(after, 'upgrade|-U |[<>]=')"}
      - {code: package-version-conflict, likely: "matches(after, '(?i)version|upgrade|-U |[<>]=')"}
    relays: true
    fix: Import it by hand, with the job's Python, to see the first error.
  - code: import-failed
    kind: error
    source: Python's ModuleNotFoundError, passed on without its class
    match: No module named
    when: >-
      not in_warning and matches(before, r'(?i)^\s*$|error|fail|python[\d.]*:')
      and not matches(before, 'ModuleNotFoundError|Error caught was') and '_version' not in after
    candidates: [package-missing, package-version-conflict]
  - code: file-not-found
    kind: error
    source: Python's FileNotFoundError
    match: "FileNotFoundError:"
    when: not in_warning
    summary: A file was not found.
    candidates:
      - {code: model-not-found, likely: "matches(after, r'config\\.json|tokenizer|\\.(bin|pt|pth|gguf)\\b|[mM]odel')"}
      - {code: program-missing, likely: "matches(after, r'WinError 2|directory: .[\\w.+-]+.$')"}
      - {code: install-incomplete, likely: "matches(after, r'(?i)librar|-packages|\\.(so|dll)\\b')"}
      - {code: path-missing, likely: "true"}
    relays: true
    fix: The message has the path.
  - code: shapes-differ
    kind: error
    source: torch's checks of its operands, and ggml's assertions
    match:
      - <must match the size of tensor|shapes cannot be multiplied|is invalid for input of size>
      - <Sizes of tensors must match|must match the existing size|Trying to set a tensor of shape>
      - "GGML_ASSERT<(|:>"
    when: not in_warning
    summary: A tensor is not of the shape or type that the code expects.
    candidates:
      - {code: engine-bug, likely: (running or tensors_loaded) and not model_code}
      - {code: checkpoint-layout-unknown, likely: "loading or matches(text + after, 'set a tensor|vocab|token')"}
      - {code: package-version-conflict, likely: model_code}
    relays: true
    fix: The last frames show whether it was loading or running.
  - code: compile-failed
    kind: error
    source: torch.compile's and Triton's exception classes
    match: [torch._dynamo.exc., torch._inductor.exc., triton.compiler.errors.CompilationError]
    when: not in_warning and not matches(before, 'File|raise|except|import')
    summary: The model's code did not compile.
    candidates: [engine-bug, package-version-conflict]
    relays: true
    fix: Launch without compiling (vLLM's --enforce-eager, or TORCHDYNAMO_DISABLE=1) to confirm it.
  - code: file-unreadable
    kind: error
    source: the exception classes of json, pickle, zipfile and safetensors
    match: ["<JSONDecodeError|UnpicklingError|BadZipFile|SafetensorError>:", is not a valid JSON file, looking for beginning of value]
    when: not in_warning
    summary: A file could not be parsed.
    candidates:
      - model-file-damaged
      - model-format-wrong
      - {code: package-version-conflict, when: &weights-only "matches(after, 'Weights only')", likely: *weights-only}
    fix: The frames above show which file it is.
  - code: program-not-started
    kind: error
    source: bash, binfmt-support, and the loaders of Windows and Wine
    match: ["cannot execute: required file not found", unable to find an interpreter for, status c0000135]
    when: not in_warning
    summary: The system could not start the program, for want of its interpreter or a library.
    candidates: [{code: library-missing, when: "'c0000135' in text"}, program-missing, platform-unsupported]
    fix: "`file PROGRAM` shows what it needs. A llamafile needs the APE loader where Wine, Mono or WSL claims it."
  - code: server-not-listening
    source: connect(2)
    summary: Nothing listens at that address. The server has ended, is still loading, or listens elsewhere.
    check: "`curl ADDRESS` from where the client runs, and the server's own log."
    fix: Start the server with `--host 0.0.0.0` if the client is in another container, where localhost is its own.
  - code: proxy-in-the-way
    source: httpx and requests
    match: [Unknown scheme for proxy URL, "Using SOCKS proxy, but", Missing dependencies for SOCKS support]
    summary: A proxy variable sends the job's connections, even its local ones, to a proxy that cannot carry them.
    check: "`env | grep -i _proxy` where the job runs."
    fix: Unset it, or add localhost and the nodes' addresses to NO_PROXY.
    explains: [package-missing]
  - code: warm-up-failed
    kind: symptom
    source: SGLang
    match: "AssertionError: res= ... [{status:int}]"
    when: status >= 500
    summary: The server's request to itself was answered with an error.
    candidates: [proxy-in-the-way, engine-bug]
    relays: true
    fix: A 502 or 503 comes from a proxy.

  # Messages that name their cause.
  - code: dtypes-differ
    source: torch's checks of its operands
    match:
      - expected scalar type {} but found
      - <must have the same dtype|to have the same dtype|and bias type ... should be the same>
      - FlashAttention only support fp16 and bf16
    when: not in_warning
    summary: One operation got tensors of a type that it does not take, or of two types.
    fix: Load every part of the model, and any adapter, in one 16-bit dtype. In an engine, upgrade it.
    check: Print the dtype of each part of the model, and of its inputs.
    candidates:
      - {code: engine-bug, likely: launch.pins_packages}
      - package-version-conflict
  - code: locale-not-utf8
    source: Python's codecs
    match: ["Error: <gbk|charmap|ascii|cp932|cp949|cp950|latin-1> codec can't"]
    when: not in_warning
    summary: Python reads and writes text in the system's code page, which lacks a character.
    fix: Set PYTHONUTF8=1.
  - code: platform-unsupported
    source: Python on Windows, and torch
    match:
      - "ModuleNotFoundError: No module named <resource|fcntl|uvloop|termios>"
      - <uvloop does not support Windows|use_libuv was requested but PyTorch>
    when: not matches(after, r'^\w')
    summary: The package does not run on Windows itself.
    check: The package's page on PyPI has files for Linux alone.
    fix: Run it under WSL2 or in a container. For libuv, USE_LIBUV=0 is enough.
    explains: [package-missing]
  - code: rank-variables-invalid
    source: torch.distributed
    match:
      - environment variable {} expected, but not set
      - "KeyError: <RANK|LOCAL_RANK|WORLD_SIZE|MASTER_ADDR>"
    when: matches(text, '[A-Z]{4}') and not matches(after, r'^\w')
    summary: The program expects a launcher's variables, and was started without one.
    fix: Start it with torchrun.
  - code: env-value-invalid
    source: vLLM, on the variable that Kubernetes sets for a service named vllm
    match: ["VLLM_PORT ... appears to be a URI", "invalid literal for int() with base 10: tcp://"]
    summary: A variable has a value that its library rejects.
    check: Launch with the variable unset. If that works, this is it.
    fix: "Kubernetes sets NAME_PORT for each service. Rename the service, or set `enableServiceLinks: false`."
  - code: chat-template-refused
    source: Jinja, and llama.cpp's templates
    match: ["jinja2.exceptions.{}Error:", "Jinja Exception:", Conversation roles must alternate, System role not supported, failed to parse chat template, "Error: template: ... executing"]
    when: not in_warning
    summary: The model's chat template refuses these messages, or the engine cannot run it.
    check: A single message from the user works, or the engine's own template does.
    fix: Send the roles and the order that the message asks for, or give another --chat-template.
    candidates: [engine-bug]
  - code: validation-failed
    kind: error
    source: pydantic
    match: validation error for {}Config
    when: not in_warning
    summary: The engine refused its configuration.
    candidates: [setting-invalid, architecture-unknown]
    relays: true
    fix: The reason is on the next line.
