# Failures that say little or nothing of their cause. docs/explain.md describes the format.
signatures:
  - code: gpu-unused
    kind: hint
    source: ollama and llama.cpp
    match:
      - <no compatible GPUs were discovered|driver library init failure|no usable GPU found>
      - not compiled with GPU offload support
    summary: The engine found no GPU that it can use, and runs on the CPU.
    fix: If the machine has one, `accel devices` says why it is not usable.

  - code: no-device-detected
    kind: symptom
    source: vLLM
    match: [Failed to infer device type]
    summary: The engine found no device.
    fix: "`accel devices` says why each backend has none."
  - code: kernel-bug
    source: the engines' own kernels
    summary: One of the engine's kernels is wrong for this model, shape or GPU.
    check: It fails again at the same place with the same input, and other models work.
    fix: Upgrade the engine, or choose another attention or quantization backend, and report it.
  - code: could-not-start
    kind: symptom
    source: the exit statuses of shells and the dynamic loader, and NTSTATUS
    match:
      - <exit status|exited with code|exit code|exit code:> 127
      - <0xc0000135|0xc0000139|0xc000007b|3221225781|3221225785>
    summary: A program could not be started.
    candidates: [library-missing, program-missing, library-version-mismatch]
    relays: true
    fix: Start that program by hand, to see the loader's message.
  - code: crashed
    kind: symptom
    source: shells, Python, Go and the C++ runtime
    match:
      - <Segmentation fault|Segfault encountered|SIGSEGV|Aborted (core dumped)|GGML_ASSERT>
      - <terminate called|SIGABRT|Fatal Python error|exit status 0xc0000|double free or corruption|access violation>
      - <-1073741819|-1073740791|3221225477|3221226505|AccessViolation|UNREACHABLE executed|free():invalid|stack smashing detected>
      - "<exitcode:|exit code|return code => -<11|6>"
      - shutdown with signal <11|6>
      - "Exit code: <18446744072635812000|18446744073709515000>" # Windows statuses, as LM Studio rounds them
    summary: A process crashed in native code.
    relays: true
    fix: Run it again with PYTHONFAULTHANDLER=1 or under gdb to see where, and run `accel doctor` on that machine.
  - code: crashed
    kind: symptom
    source: signals, in a process that uses ROCm
    match: [Segmentation fault, SIGSEGV, exited with code -11]
    when: system.amd and not vulkan
    candidates: [hip-stack-fault, hip-target-not-built, kernel-bug]
  - code: runner-died
    kind: symptom
    source: ollama
    match: ["api/<generate|chat>: EOF", "/<completion|load>: EOF", model runner has unexpectedly stopped, "llama runner process has terminated: exit status 2$"]
    summary: ollama's runner ended while it worked.
    candidates:
      - activations-do-not-fit
      - host-memory-exhausted
      - kernel-bug
      - {code: hip-stack-fault, when: system.amd, likely: not tensors_loaded}
    relays: true
    fix: The reason is in the server's own log, such as `journalctl -u ollama`.
  - code: accel-refused
    source: Accel
    match: ^error [{finding}]
    when: matches(text, r'^error \[[a-z0-9]+(-[a-z0-9]+)+\]') and finding != 'unexpected-error'
    summary: Accel stopped with a finding of its own.
    detail: Its code is {finding}.
    fix: Follow the fix that is printed below that line.
  - code: error-unrecognised
    kind: error
    source: Python, compilers and Go's slog
    match: ["error:", "exception:", level=error, Traceback (most recent call last)]
    when: >-
      matches(text, '^([Ee]rror:|ERROR:|Exception:|level=ERROR|Traceback)')
      and not in_warning and not (optional_link and matches(before, 'collect2'))
      and (matches(before + text, '[a-z]Error:$') or not matches(after, r"(?i)^\s*(\d|none|null|false|pip's)"))
    summary: It has an error that Accel does not know.
    fix: >-
      The first error usually matters more than the last. Give the whole log, from every rank, and
      run `accel doctor` on that machine with the launch's flags.
  - code: error-unrecognised
    kind: error
    source: the status names of Level Zero, CUDA, HIP, NCCL and their libraries
    match: [RESULT_ERROR_, PI_ERROR_, HIP_ERROR_, CUDA_ERROR_, STATUS_ERROR, cudaError, hipError, NVMLError, NCCL WARN]
    when: >-
      not in_warning and matches(text, 'ERROR|[a-zL]Error|WARN') and not matches(after, '^_?(SUCCESS|NONE|_t)')
      and (text != 'NCCL WARN' or matches(after, '(?i)fail|error'))
  - code: error-unrecognised
    kind: error
    source: exceptions with no text, fatal lines and exit statuses
    match:
      - <Assertion|NotImplemented|Memory|Timeout|Runtime|Key|Value|EOF>Error$
      - "<::exception|what():|panicked at|^panic:|fatal error|fatal :|core dumped|CRITICAL>"
      - ERROR <01|02|03|04|05|06|07|08|09|10|11|12>-
      - "<CMake Error|): error C|make: ***|_ASSERT:|Configuring incomplete>"
      - <failed with|exited with|non-zero exit status|Assertion failed|Assertion ... failed.>
      - "<] ERROR|[ERROR]|level:error|levelname: ERROR>"
    when: >-
      not in_warning and not matches(after, r'^\s*(exit |status |code |with )*:?\s*0\b')
      and (not matches(text, '(?i)^critical|^.? ?error.?( ?[0-9]+-)?$') or matches(text, 'CRITICAL|ERROR'))
  - code: error-unrecognised
    kind: error
    source: sentences of failure, at the start of a line or at the level of an error
    match: [failed to, unable to, Error loading, Error while, Error occurred]
    # TensorFlow, which transformers imports, cannot register its plugins in healthy runs.
    when: >-
      not in_warning and matches(before + text, r'^\s*\w+ \w+$|(^|\s)E(\d{4})? |\w: [eE]rror \w+$')
      and not matches(after, '^ register cu')
  - code: error-unrecognised
    kind: error
    source: the level E of llama.cpp and glog, and sentences that say that an error happened
    match: [" failed", Exception caught, Exception in, Exception during, "<critical|internal|unexpected|unknown> error", error occurred]
    when: >-
      not in_warning and not matches(before + text + after, r'(?i)\b(0|no|if|when|retry\w*) |failed\W*0\b|Exception ignored')
      and (not matches(text, 'failed') or matches(before, r'(^|\s)E(\d{4})? |ERRO') or matches(after, r'^: \S'))
  - code: error-unrecognised
    kind: error
    source: the access logs of uvicorn and Gin, and clients of HTTP
    match: [500 Internal Server Error]
  - code: failure-suspected
    kind: error
    source: any program's last lines
    summary: The log has no error, but ends on words of failure, with no sign of work after them.
    fix: If the program went on and works, ignore this. If not, give its whole log, with stderr.
  - code: worker-failed
    kind: symptom
    source: vLLM, SGLang, TGI, ollama, llama.cpp, torchrun, DeepSpeed, DeepSpeed-MII and Ray
    match:
      - <Engine core initialization failed|EngineCore failed to start|Engine process failed to start>
      - <Received sigquit from a child process|ShardCannotStart|ChildFailedError>
      - <llama runner process has terminated|failed to load model|The actor died unexpectedly>
      - <exits with return code =|server crashed for some reason|Got fatal signal from worker>
    summary: A worker failed.
    fix: Look at the first error quoted. If it is only the launcher's, give the worker's own log too.
  - code: worker-vanished
    kind: error
    source: vLLM, SGLang and ollama, on a process that left no error of its own
    match: [died unexpectedly, EngineDeadError, llama runner terminated, Watchdog timeout (self.watchdog_timeout]
    when: not in_warning
    summary: A worker ended, and its own error is not in this log.
    candidates: [engine-bug, activations-do-not-fit, host-memory-exhausted]
    relays: true
    fix: Give the whole log, and look at `sudo dmesg -T`.
