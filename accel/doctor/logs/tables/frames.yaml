# Whose code failed, and in which phase, where the message is not known. docs/explain.md describes the format.
signatures:
  - code: exception-located
    kind: error
    source: the last frame of a traceback
    match: ["<Runtime|Value|OS|Accelerator>Error:", "Exception:"]
    when: frame and not in_warning and not matches(frame.path, r'/(subprocess|asyncio/\w+|concurrent/futures/\w+)\.py')
    summary: Accel does not know this error, and goes by the code that raised it.
    detail: That is {frame.function} in {frame.path}.
    candidates:
      # A model's own code, and code that runs on import, break when a package changes under them.
      - {code: package-version-conflict, likely: "matches(frame.path, 'transformers_modules') or frame.function == '<module>' or matches(after, '(?i)version|upgrade')"}
      - code: setting-invalid
        when: &checked matches(frame.source, r'\braise ') and matches(frame.path + frame.function, 'config|arg_utils|_args|verify|validate|post_init')
        likely: *checked
      - {code: checkpoint-layout-unknown, when: loading, likely: "matches(frame.path + frame.function, 'load|weight|quantiz')"}
      - {code: engine-bug, likely: "true"}
      - {code: kernel-bug, when: "running and not matches(frame.source, 'raise ')"}
    fix: Read the message, which may name what it refused.
  - code: operand-refused
    kind: error
    source: the checks that torch's operators and the engines' kernels make of their operands
    match: "RuntimeError:"
    when: >-
      not in_warning and not frame and
      matches(after, r'(?i)\b(tensors?|shapes?|strides?|dim(ension)?s?|contiguous|aligned|dtype|scalar ?type|numel|size\(|check failed)')
    summary: An operator refused the tensors that it was given.
    candidates: [engine-bug, package-version-conflict, kernel-bug]
    fix: The traceback above it shows whose code called the operator.
  - code: memory-fault
    kind: error
    source: signals and NTSTATUS, where nothing shows the device
    match:
      - <Segmentation fault|Segfault encountered|SIGSEGV|access violation|double free or corruption|stack smashing detected>
      - <0xc0000005|0xc0000409|3221226505|-1073741819|3221225477|18446744072635812000>
    when: not in_warning
    summary: Native code touched memory that is not its own, or stopped itself.
    candidates: [engine-bug, library-version-mismatch, model-file-damaged]
    fix: Run it again with PYTHONFAULTHANDLER=1 or under gdb to see where.
  - code: invariant-broken
    kind: error
    source: the internal checks of torch, Go, Rust and C
    match: [INTERNAL ASSERT FAILED, "panic: <runtime error|interface conversion>", "called <Option|Result>::unwrap()", "Assertion ... failed.", "LLAMA_ASSERT:", "RuntimeError: <CHECK_EQ|Check failed>"]
    when: not in_warning
    summary: A check that the code makes of itself failed.
    candidates: [engine-bug, package-version-conflict]
    fix: The message names the check and its source file.
  - code: value-refused
    kind: error
    source: the wording of checks on arguments, where no frame shows whose they are
    match: ["<Value|Assertion>Error:"]
    when: >-
      not in_warning and not frame and
      matches(after, r'(?i)--[a-z]|\b(must|should|cannot|can.t) (be|pass|use|set|specify|provide)|please (set|use|pass|specify)|at the same time')
    summary: The program refused a value that it was given.
    candidates: [setting-invalid, package-version-conflict, engine-bug]
    fix: The message says what it expects.
