# What Triton needs of the host to launch a kernel. A backend that offers it lists this file.
# Accel falls back to torch's kernels, whereas vLLM and SGLang stop.
rules:
  - code: c-compiler-missing
    summary: Triton builds a small C module at first use, and there is no C compiler.
    source: Triton's runtime/build.py
    stage: toolchain
    severity: warning
    error_when: &needs-triton launch.engine in ['vllm', 'sglang']
    when: not compiler.cc
    message: >-
      Triton cannot launch kernels, because
      {"CC names no program" if env.CC != null else "there is no gcc or clang on PATH"}.
    evidence: {found: env.CC or 'none', needed: "'gcc or clang'"}
    fix: &install-compiler
      - when: env.CC != null
        text: CC has to be one program's name, with no flags. To use gcc, run `unset CC`.
      - when: system.package_manager == 'apt'
        text: Run `sudo apt install build-essential`.
      - when: system.package_manager == 'dnf'
        text: Run `sudo dnf install gcc`.
      - With no root, `conda install -c conda-forge c-compiler` gives one.

  - code: python-headers-missing
    summary: Triton builds a small C module at first use, and there is no Python.h.
    source: Triton's runtime/build.py
    stage: toolchain
    severity: warning
    error_when: *needs-triton
    when: not compiler.headers and not compiler.builds
    message: Triton cannot launch kernels, because {compiler.include} has no Python.h.
    evidence: {file: compiler.include + '/Python.h', python: python.executable}
    fix:
      - when: system.package_manager == 'apt'
        text: >-
          Run `sudo apt install
          python3.{version(python.version)[1]}-dev`.
      - when: system.package_manager == 'dnf'
        text: >-
          Run `sudo dnf install
          python3.{version(python.version)[1]}-devel`.
      - >-
        With no root, use a Python that brings its headers:
        `uv venv --managed-python --python 3.{version(python.version)[1]}`.

  - code: c-compiler-broken
    summary: The C compiler cannot build a module like the one that Triton builds at first use.
    source: a real build of a small C file
    stage: toolchain
    severity: warning
    error_when: *needs-triton
    when: compiler.cc and compiler.headers and not compiler.builds
    message: Triton cannot launch kernels, because {compiler.cc} fails to build a small C file.
    evidence: {found: compiler.error, file: compiler.cc}
    fix: *install-compiler

  - code: triton-cache-unwritable
    summary: Triton cannot write its cache of compiled kernels.
    source: Triton's knobs.py
    stage: toolchain
    severity: warning
    error_when: *needs-triton
    when: not caches.triton.writable
    message: Triton cannot launch kernels, because it cannot write to {caches.triton.path}.
    evidence: {file: caches.triton.path, variable: "'TRITON_CACHE_DIR'"}
    fix: Run `export TRITON_CACHE_DIR=$(mktemp -d)`, or name a folder of yours that lasts.

  - code: triton-missing
    summary: Triton is not installed, so torch's slower kernels run.
    source: the installed distributions
    stage: toolchain
    severity: warning
    when: launch.engine == 'accel' and not python.has_triton
    message: Triton is not installed for {python.executable}, so torch's slower kernels will run.
    evidence: {python: python.executable}
    fix: A GPU build of torch brings the Triton that matches it, unless installed with --no-deps.
