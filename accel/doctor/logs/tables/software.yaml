# Packages, libraries and compilers. docs/explain.md describes the format.
signatures:
  - code: torch-build-lacks-accelerator
    source: torch
    match:
      - Torch not compiled with {device} enabled
      - PyTorch is not linked with support for {device} devices
    summary: The installed torch was built without support for this device.
    check: "`python -c 'import torch; print(torch.__version__)'` ends in +cpu, or names another vendor."
    detail: It has no {device} support.
    fix: Install the build of torch for your device; `accel doctor` gives the command.
    explains: [no-device-detected, attention-kernel-unavailable, bitsandbytes-without-gpu]
    # On another vendor's device, the fault is in the code that asks for CUDA.
    candidates: [{code: engine-bug, when: "device == 'CUDA' and other_vendor"}]
  - code: extension-abi-mismatch
    source: the dynamic loader and torchvision
    match: &other-torch
      - "undefined symbol: ... <_ZN3c10|_ZNK3c10|_ZN2at4|_ZN2at6|_ZNK2at|_ZN5torch|_ZNK5torch>"
      - operator torchvision::nms does not exist
    when: not in_warning and not matches(before, 'Failed to load image')
    summary: A compiled extension was built for another version of torch.
    check: "`python -c 'import torch, PACKAGE'` shows an undefined symbol."
    fix: >-
      Install the build of that package that matches `python -c 'import torch; print(torch.__version__)'`,
      rebuild it with `pip install --no-build-isolation --no-cache-dir`, or remove it if it is optional.
    explains: [attention-kernel-unavailable, package-missing, package-version-conflict, symbol-missing, submodule-missing]
    candidates: [{code: package-version-conflict, when: "matches(text, 'nms')"}]
  - code: extension-abi-mismatch
    kind: hint
    source: the dynamic loader, passed on by an engine that goes on without the extension
    match: *other-torch
    when: in_warning and not matches(before, 'Failed to load image')
  - code: extension-op-missing
    kind: symptom
    source: torch.ops
    match: ["AttributeError: _OpNamespace ... object has no attribute", "AttributeError: _C object has no attribute", "_C::{}() <expected at most|is missing value for argument>"]
    when: not in_warning
    summary: A compiled extension did not load, or lacks one of its operators.
    candidates:
      # Most quantization kernels are built for CUDA alone.
      - {code: quantization-unsupported, when: &cuda-only "matches(after, 'awq|gptq|marlin|quant') and (system.amd or matches(torch.version, 'xpu|cpu|rocm'))", likely: *cuda-only}
      - extension-abi-mismatch
      - {code: install-incomplete, likely: "matches(text, r'\\b_(\\w+_)?C\\b') and '::' not in text"}
      - package-version-conflict
    fix: Look further up for a warning that an import failed.
  - code: backend-autoload-failed
    kind: symptom
    source: torch
    versions: ">=2.5"
    match: Failed to load the backend extension
    summary: A package that torch imports by itself failed to import.
    candidates: [package-version-conflict, extension-abi-mismatch]
    relays: true
    fix: Import torch first, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0.
  - code: package-missing
    source: Python
    match: "ModuleNotFoundError: No module named {module}"
    when: not in_warning and '.' not in module
    summary: A Python package is not installed for the Python that ran the job.
    detail: The module is {module}.
    check: "`python -m pip show NAME`, with the job's Python."
    fix: Install it with that Python's own pip (`python -m pip install`).
    candidates:
      - code: import-path-wrong
        when: not matches(frame.path, '-packages/')
        likely: >-
          module in split(frame.path, '/')
          or matches(module, '^(src|utils?|models?|modules|server|config|common|app|lib|core|tools|scripts)$')
      - {code: engine-bug, when: "not frame or matches(frame.path, '-packages/')"}
      - {code: install-incomplete, when: "matches(module, '^_|_(C|cuda|ext|ops|kernels?)$')"}
  - code: import-path-wrong
    source: Python
    summary: The module is the program's own, and its folder is not on Python's path.
    check: "`find . -name 'NAME*'` finds it in the program's folders."
    fix: Start the program from its top folder with `python -m`, or put that folder in PYTHONPATH.
  - code: triton-missing
    source: Python and torch.compile
    match: [Cannot find a working triton installation, "ModuleNotFoundError: No module named triton"]
    when: not in_warning and not matches(text + after, r'named .?triton[\w.]')
    summary: Triton is not installed for the Python that ran the job.
    check: "`python -c 'import triton'`, with the job's Python."
    fix: >-
      Install a GPU build of torch with its dependencies, which brings the Triton that matches it.
      On Windows, install triton-windows.
    explains: [package-missing]
    candidates: [{code: package-version-conflict, when: "matches(text, 'working')"}, {code: platform-unsupported, when: "system.windows"}]
  - code: triton-missing
    kind: hint
    source: vLLM and Accel, which go on with slower kernels
    match: ["Triton <not installed or not compatible|is not installed for>"]
  - code: package-version-conflict
    source: Python and NumPy
    match:
      - cannot import name
      - numpy.dtype size changed
      - "RuntimeError: Numpy is not available"
    when: not in_warning and not matches(after, 'partially initialized') and ('import' not in text or '-packages' in after)
    summary: Two installed packages are of versions that do not work together.
    check: "`python -m pip check`, and the versions that the engine's release pins."
    fix: Run `python -m pip check`, or install the engine into a fresh environment.
    candidates:
      # A package that lacks one of its own names was installed over another version, or is faulty.
      - {code: install-incomplete, when: "'import' in text"}
      - {code: engine-bug, when: "'import' in text"}
  - code: system-library-too-old
    source: the dynamic loader
    match: "version <GLIBC_|GLIBCXX_|CXXABI_>{:version} not found"
    summary: A binary needs a newer C or C++ library than the one that was loaded.
    check: It works outside conda, or with the system's libstdc++.so.6 in LD_PRELOAD.
    fix: >-
      In conda, `conda install -c conda-forge libstdcxx-ng`. For GLIBC, use a newer system or a
      container.
  - code: c-compiler-missing
    source: Triton and torch.compile
    match:
      - Failed to find C compiler
      - Failed to find C++ compiler
      - No working C++ compiler found
      - <No CMAKE_C_COMPILER could|No CMAKE_CXX_COMPILER could|CMAKE_C_COMPILER not set|Microsoft Visual C++ 14.0 or greater is required>
      - "Command [which, c++] returned non-zero"
    summary: Kernels are built at run time, and there is no compiler.
    check: "`cc --version` and `c++ --version` where the job runs."
    fix: >-
      Run `apt-get install build-essential` or, without root, `conda install -c conda-forge gcc gxx`.
    explains: [extension-build-failed]
    candidates: [{code: c-compiler-broken, when: "matches(text, 'CMAKE|working')"}]
  - code: python-headers-missing
    source: gcc and clang
    match: ["Python.h: No such file", Python.h file not found]
    summary: Kernels are built at run time, and Python's headers are not installed.
    check: Look for Python.h in the folder after -I in the failed command.
    fix: >-
      Run `apt-get install python3-dev` for your Python's version or, without root, use a Python
      from conda or uv, which bring their headers.
    explains: [extension-build-failed]
  - code: ninja-missing
    source: torch.utils.cpp_extension
    match: [Ninja is required to load C++ extensions, "No such file or directory: ninja"]
    summary: Extensions are built with ninja, which is not on PATH.
    fix: Run `python -m pip install ninja`, and activate the environment.
    explains: [extension-build-failed]
  - code: extension-cache-unwritable
    source: Python
    match: &denied "<[Errno 13] Permission denied|[Errno 30] Read-only file system>: {path}"
    when: matches(path, 'torch_extensions')
    summary: The folder in which torch builds extensions cannot be written.
    fix: Run `export TORCH_EXTENSIONS_DIR="$(mktemp -d)"`, or name a lasting folder of your own.
    explains: [extension-build-failed, cache-unwritable]
  - code: triton-cache-unwritable
    source: Python
    match: *denied
    when: matches(path, r'/\.triton')
    summary: The folder in which Triton keeps kernels cannot be written.
    fix: Run `export TRITON_CACHE_DIR="$(mktemp -d)"`, or name a lasting folder of your own.
    explains: [cache-unwritable]
  - code: cache-unwritable
    source: Python
    match: *denied
    when: matches(path, 'cache|torchinductor') and not in_warning
    summary: A cache folder cannot be written.
    detail: The path is {path}.
    check: "`test -w` on the folder fails for the job's user."
    fix: Point XDG_CACHE_HOME, HF_HOME or TORCHINDUCTOR_CACHE_DIR at a folder of your own.
  - code: kernel-needs-more-shared-memory
    source: Triton
    match: "OutOfResources: out of resource: shared memory"
    when: not in_warning and not matches(before, 'autotun')
    summary: >-
      A Triton kernel's tiles need more on-chip memory than this GPU has. This is not /dev/shm.
    check: The error gives the bytes that the kernel needs, and the GPU's limit.
    fix: Choose another attention or MoE backend, or lower the kernel's block sizes or num_stages.
  - code: c-compiler-broken
    source: Triton
    summary: The C compiler cannot build or link against the device's driver library.
    check: Run the failed command by hand.
    fix: Run the command in the message by hand to see its error. CC chooses another compiler.
  - code: triton-helper-build-failed
    kind: symptom
    source: Triton's run-time build
    match: "Command [...<main|_utils|_launcher>.<c|cpp>, <-O3|/nologo|/LD>"
    summary: Triton could not build its C helper.
    candidates: [python-headers-missing, {code: c-compiler-broken, likely: "system.windows and not matches(text + after, 'python_embeded')"}]
    relays: true
    fix: The compiler's own message, if it was kept, is above the traceback.
  - code: extension-build-failed
    kind: symptom
    source: torch.utils.cpp_extension and ninja
    match: [Error building extension, "ninja: build stopped", Error compiling objects for extension, "torch_extensions/{}: cannot open shared object"]
    summary: An extension did not compile.
    candidates: [c-compiler-broken, c-compiler-missing, package-version-conflict]
    relays: true
    fix: >-
      The reason is the compiler's first `error:` line, above these. `accel doctor` checks the
      toolchain.
  - code: library-missing
    source: the dynamic loaders of Linux, macOS and Windows
    match:
      - "{library}: cannot open shared object"
      - "Library not loaded: {library}"
      - "[WinError 126] ... Error loading {library}"
      - "ImportError: DLL load failed"
    # A driver's library, or one that is only tried, has a signature of its own or is no failure.
    when: not in_warning and not matches(library, r'libcuda\.|libnvidia-ml|libnccl-|librccl-|torch_extensions')
    summary: A shared library, or one that it needs, is not installed or not on the library path.
    detail: The library is {library}.
    check: "`ldd` on the program, or Dependency Walker on Windows, shows one as not found."
    fix: >-
      `ldd` on the file that needs it lists all that is missing. Install the package that holds it
      (`apt-file search NAME`), or add its folder to LD_LIBRARY_PATH.
    explains: [package-missing, submodule-missing]
    candidates:
      - {code: extension-abi-mismatch, when: "'DLL' in text", likely: "matches(after, 'procedure|flash_attn|exllama|_cuda|_ext')"}
      - {code: package-version-conflict, when: "matches(library, 'libtorch|libc10')"}
      - {code: torch-build-lacks-accelerator, when: &gpu-half "matches(library, 'lib(torch|c10)_(cuda|hip|xpu)[.]')", likely: *gpu-half}
      - {code: install-incomplete, when: "matches(library, 'llama|ggml|mtmd|-packages')"}
      - {code: library-version-mismatch, when: "matches(library, 'so[.][0-9]')"}
  - code: library-version-mismatch
    source: the dynamic loader
    summary: A library that was loaded is of another version than its user was built for.
    check: "`ldd FILE` shows which copy is loaded, and `c++filt SYMBOL` whose symbol it is."
    fix: Take other copies off LD_LIBRARY_PATH, or rebuild the package against the installed one.
  - code: symbol-missing
    kind: symptom
    source: the dynamic loader
    match: "undefined symbol:"
    when: not in_warning and not matches(before, 'Failed to load image')
    summary: A binary needs a symbol that no loaded library has.
    candidates: [library-version-mismatch, {code: extension-abi-mismatch, likely: "matches(before, '-packages/')"}]
    relays: true
    fix: The file before `undefined symbol` is the one that needs it.
  - code: package-interface-changed
    kind: symptom
    source: Python
    match:
      - "AttributeError: module {} has no attribute"
      - got an unexpected keyword argument
      - "<Config|Tokenizer|TokenizerFast|Cache|Processor> <object has|has> no attribute"
      - is already used by a Transformers config
      - "Could not find {} <neither in|in> ... transformers"
      - "TypeError: ... missing {:int} required positional argument"
    when: not in_warning
    summary: One package called another in a way that its installed version does not offer.
    candidates:
      - {code: torch-build-lacks-accelerator, when: &no-device "matches(text + after, 'torch._C.*_(cuda|xpu)_')", likely: *no-device}
      - package-version-conflict
      - architecture-unknown
      - engine-bug
    relays: true
    fix: The traceback's last two frames name the two packages.
  - code: package-version-conflict
    source: NumPy, transformers and protobuf
    match: [compiled using NumPy 1.x cannot be run, is required for a normal functioning of this module, Descriptors cannot ... be created directly]
    when: not in_warning
  - code: package-missing
    source: transformers and importlib
    match: ["PackageNotFoundError:", library but it was not found in your environment, "ImportError: Using ... requires"]
    # transformers says so too of a package that is there, and too old or without a GPU.
    candidates: [package-version-conflict, {code: torch-build-lacks-accelerator, when: "'Using' in text"}]
  - code: wrong-machine-type
    source: execve(2) and the dynamic loader
    match: [exec format error, wrong ELF class, invalid ELF header]
    summary: A binary or an image was built for another kind of processor, or is damaged.
    check: "`file BINARY` names another processor than `uname -m`."
    fix: Compare `file BINARY`, or the image's platform, with `uname -m`.
    candidates: [install-incomplete]
  - code: module-shadowed
    source: Python
    match: "; {module} is not a package"
    when: not in_warning
    summary: A file or folder of the job's has the name of a package, and is imported in its place.
    detail: The name is {module}.
    check: "`python -c 'import NAME; print(NAME.__file__)'` names a file of the job's."
    fix: Rename it, or launch from another folder.
    explains: [package-missing, submodule-missing]
    candidates: [package-version-conflict]
  - code: submodule-missing
    kind: symptom
    source: Python
    match: "ModuleNotFoundError: No module named {module}"
    when: not in_warning and '.' in module
    summary: A package is installed, and lacks one of its modules.
    candidates:
      - package-version-conflict
      - {code: install-incomplete, likely: "matches(module, r'\\._[A-Za-z]|_C$|cuda$')"}
    fix: The traceback's last frame is the package that asks for it.
  - code: install-incomplete
    source: ollama and Python
    match: [not listed in available servers, unable to locate llm runner, no suitable llama servers found]
    summary: The engine's compiled parts are missing, or a source checkout hides the installed package.
    check: "`python -c 'import PACKAGE; print(PACKAGE.__file__)'` names a folder with no compiled files."
    fix: Install the engine again, whole, and launch it from outside its source folder.
  - code: operator-not-registered
    kind: symptom
    source: torch's dispatcher
    match: ["Could not run ... with arguments from", "RuntimeError: operator {} does not exist"]
    when: not in_warning
    summary: An operator has no kernel for the device of its tensors.
    candidates: [package-version-conflict, torch-build-lacks-accelerator, extension-abi-mismatch]
    fix: The message names the operator's package and the device.
  - code: python-version-unsuitable
    source: Python and pip
    match:
      - unsupported operand type(s) for
      - "TypeError: type object is not subscriptable"
      - <requires a different Python|No module named distutils|is not a supported wheel on this platform>
    when: not matches(text, 'operand') or matches(after, r'^\s*\|')
    summary: A package does not work with this version of Python.
    check: Compare `python --version` with the versions that the package has wheels for.
    fix: Make an environment with a Python that the engine's release lists.
    explains: [package-missing]
    candidates: [{code: platform-unsupported, when: "matches(text, 'wheel')"}]
  - code: library-not-mappable
    source: the dynamic loader
    match: [failed to map segment from shared object, cannot enable executable stack, cannot allocate memory in static TLS block]
    when: not in_warning
    summary: The system refuses to map a library, as on a noexec mount or with a strict glibc.
    fix: >-
      Keep the caches and TMPDIR off noexec mounts. For an executable stack, upgrade the package;
      for static TLS, put the library in LD_PRELOAD.
  - code: user-unknown
    source: Python's getpass
    match: ["getpwuid(): uid not found", No username set in the environment]
    summary: The job runs under a user id that /etc/passwd lacks.
    fix: Set USER to any name, and HOME to a writable folder.
  - code: program-missing
    source: shells and container runtimes
    match: [executable file not found in $PATH, "line {:int}: {}: command not found"]
    when: not in_warning and not matches(text, r'nvcc|\\r')
    summary: A program is not installed, or not on PATH.
    check: "`command -v NAME` where the job runs."
    fix: Activate its environment. In a container, see whether the image has an entry point already.
  - code: name-missing
    kind: symptom
    source: Python, on a module that may be the program's own
    match: cannot import name
    when: not in_warning and not matches(after, 'partially initialized|-packages|unknown location')
    summary: A module lacks a name that another one imports.
    candidates: [package-version-conflict, engine-bug]
    fix: The traceback's last frame is the code that asks for it.
  - code: install-incomplete
    source: Python, on a folder that it takes for a namespace package
    match: "cannot import name ... (unknown location)"
    candidates: [package-version-conflict]
    when: not in_warning
    explains: [package-version-conflict, package-interface-changed]
  - code: install-incomplete
    source: vLLM, which cannot import any model without its compiled part
    match: [Model architectures ... are not supported for now, "AttributeError: _OpNamespace _C"]
    when: compiled_part_missing
    explains: [architecture-unknown, extension-op-missing]
  - code: model-import-failed
    kind: symptom
    source: vLLM and transformers, which import a model's module when it is first needed
    match: [Error in inspecting model architecture, failed to be inspected, "Failed to import transformers.", "Could not import module"]
    when: not in_warning
    summary: The module that holds the model's code did not import.
    candidates:
      - package-version-conflict
      - extension-abi-mismatch
      - {code: install-incomplete, likely: compiled_part_missing}
    relays: true
    fix: Import that module by hand, to see the error that was passed over.
  - code: package-missing
    source: transformers and vLLM
    match: ["ImportError: Please install", "Error: ... is not installed. Please install"]
    candidates: [package-version-conflict, extension-abi-mismatch]
    when: not in_warning
  - code: package-version-conflict
    source: pip, Triton and packages that check each other's versions
    match: [ResolutionImpossible, these package versions have conflicting dependencies, Triton only support CUDA 10.0 or higher, "ImportError: ... <version is|version must be|is too old|or higher is required>"]
    when: not in_warning
    candidates: [python-version-unsuitable, package-index-wrong]
  - code: library-missing
    source: torch and ctypes, on Windows
    match: ["Error loading ... or one of its dependencies", "Could not find module ... (or one of its dependencies)"]
    when: not in_warning and not matches(before, 'Failed to load image')
    candidates: [install-incomplete, library-version-mismatch]
  - code: wheel-build-failed
    kind: symptom
    source: pip and CMake
    match: [Failed building wheel for, Could not build wheels for, CMake configuration failed, "Building wheel for ... did not run successfully"]
    summary: A package did not build from source.
    candidates:
      - c-compiler-missing
      - c-compiler-broken
      - python-headers-missing
      - python-version-unsuitable
      - {code: hub-unreachable, when: connection_lost, likely: "true"}
    relays: true
    fix: The reason is the first `error` in the output of `pip install -v`.
  - code: gpu-required
    kind: symptom
    source: transformers' quantizers, and bitsandbytes
    match: [GPU is required to, A GPU is needed for, CUDA is required but not available, "attribute cadam32bit"]
    when: not in_warning
    summary: A package found no GPU that it can use.
    candidates:
      - torch-build-lacks-accelerator
      - {code: install-incomplete, likely: "matches(text, 'cadam')"}
      - package-version-conflict
      - {code: quantization-unsupported, when: "matches(after, 'quantiz')", likely: "quantizer"}
    fix: "`accel devices` says why each backend has no device."
  - code: library-version-mismatch
    source: the loaders of Windows and macOS
    match: ["OSError: [WinError <127|182|1114>]", "Symbol not found: ... Referenced from"]
    when: not in_warning and not matches(before, 'Failed to load image')
    explains: [library-missing]
    candidates: [library-missing, extension-abi-mismatch]
  - code: package-version-conflict
    source: torch, transformers and NumPy
    match: [".to is not supported for 4-bit", "WeightsUnpickler error: Unsupported <global|class>", we now require users to upgrade torch, _ARRAY_API not found, "Error: ... is not compatible with the installed version"]
    candidates: [{code: engine-bug, when: "matches(text, '4-bit|Weights')"}]
    when: not in_warning
