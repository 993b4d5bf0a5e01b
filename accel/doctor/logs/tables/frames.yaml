# Whose code failed, and in which phase, where the message is not known. docs/explain.md describes the format.
signatures:
  - code: exception-located
    kind: error
    source: the last frame of a traceback
    match: ["<Runtime|Value|OS|Accelerator|Assertion>Error:", "Exception:"]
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
    relays: true
    fix: Read the message, which may name what it refused.
  - code: traceback-cut-short
    kind: error
    source: a traceback whose exception is not in the log
    match: ", line {:int}, in <module>"
    when: not in_warning and not exception and not matches(before, '<string>|<stdin>|/bin/') and matches(before, 'packages|transformers|vllm|torch')
    summary: A package failed while it was imported, and the log ends before the exception.
    candidates: [package-version-conflict, extension-abi-mismatch]
    relays: true
    fix: Give the traceback's last line too.
  - code: memory-fault
    kind: error
    source: signals and NTSTATUS, where nothing shows the device
    match:
      - <Segmentation fault|Segfault encountered|SIGSEGV|access violation|double free or corruption|stack smashing detected>
      - <0xc0000005|0xc0000409|3221226505|-1073741819|3221225477|18446744072635812000>
    when: not in_warning
    summary: Native code touched memory that is not its own, or stopped itself.
    candidates: [engine-bug, library-version-mismatch, model-file-damaged]
    relays: true
    fix: Run it again with PYTHONFAULTHANDLER=1 or under gdb to see where.
  - code: invariant-broken
    kind: error
    source: the internal checks of torch, Go, Rust and C
    match: [INTERNAL ASSERT FAILED, "panic: <runtime error|interface conversion>", "called <Option|Result>::unwrap()", "Assertion ... failed.", "LLAMA_ASSERT:", "RuntimeError: <CHECK_EQ|Check failed>"]
    when: not in_warning
    summary: A check that the code makes of itself failed.
    candidates: [engine-bug, package-version-conflict]
    relays: true
    fix: The message names the check and its source file.
