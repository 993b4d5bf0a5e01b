# Log signatures of work on the CPU. docs/explain.md describes the format.
signatures:
  - code: cpu-instruction-missing
    source: Linux, shells, Python, Go, torchrun and TGI, on SIGILL
    match:
      - "<Illegal instruction (core dumped)|signal: illegal instruction|Python error: Illegal instruction>"
      - ^Illegal instruction$
      - ": {:int} Illegal instruction"
      - "<trap invalid opcode|SIGILL: illegal|Signal 4 (SIGILL)|Signals.SIGILL|SIGILL received>"
      - shutdown with signal 4
      - "<exitcode:|return code => -4"
      - <exited with code|exit code|exit code:> 132
      - <0xc000001d|WinError -1073741795>
    summary: A binary uses an instruction, such as AVX2 or AVX-512, that this CPU lacks.
    check: "`lscpu` lacks an instruction set that the build needs."
    fix: >-
      Compare `grep -o 'avx[^ ]*' /proc/cpuinfo | sort -u` with the build's needs, and build it on
      this machine. In a virtual machine, set the CPU type to the host's.
  - code: cpu-half-unsupported
    source: torch
    match: <_cpu_|_cpu|KernelImpl> not implemented for Half
    summary: >-
      A float16 operation ran on the CPU, where this torch lacks it. The model may have missed its
      GPU.
    check: "`model.device` is the CPU."
    fix: >-
      On the CPU use bfloat16 or float32. If a GPU was meant, `accel devices` says why there is
      none.
    candidates: [torch-build-lacks-accelerator]
  - code: openmp-loaded-twice
    source: the Intel and LLVM OpenMP runtimes, and MKL
    match: ["OMP: Error #15", MKL_THREADING_LAYER=INTEL is incompatible with libgomp]
    summary: Two OpenMP runtimes are loaded in one process.
    fix: Install torch and NumPy from one source, pip or conda; or set MKL_THREADING_LAYER=GNU.
  - code: thread-limit-reached
    source: libgomp, OpenBLAS and Python
    match:
      - "libgomp: Thread creation failed"
      - "blas_thread_init: pthread_create failed"
      - "Error: can't start new thread"
    summary: The process may not start more threads.
    check: Compare `ps -eLf | wc -l` with `ulimit -u` and the container's pids.max.
    fix: Lower OMP_NUM_THREADS, or raise `ulimit -u` and the container's --pids-limit.
  - code: numa-call-denied
    kind: hint
    source: libnuma, under Docker's default seccomp profile
    match: "<get_mempolicy|set_mempolicy|mbind>: Operation not permitted"
    summary: The container may not bind memory to NUMA nodes, which costs speed.
    fix: Start it with `--cap-add SYS_NICE`.

words:
  threads: 'threads? (pool|creation)|(creat\w+|spawn|start) (a |new )*thread|pthread create|rlimit nproc|fork: resource|register worker'
  instructions: avx|amx\b|vector extensions|instruction set|sse4|cpu (feature|flag)s?|isa\b|非法指令|illegal (hardware )?instruction|x86 64 v[234]

readings:
  names:
    - {code: thread-limit-reached, says: threads -memory}
    - {code: cpu-instruction-missing, says: instructions -version}
