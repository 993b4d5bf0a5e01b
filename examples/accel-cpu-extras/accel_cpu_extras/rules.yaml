rules:
  - code: omp-threads-exceed-cpus
    summary: torch is told to start more threads than there are CPUs.
    source: The OpenMP specification, on OMP_NUM_THREADS
    stage: settings
    severity: warning
    when: int(env.OMP_NUM_THREADS) > system.online_cpus
    message: OMP_NUM_THREADS is {env.OMP_NUM_THREADS}, so torch's threads will wait for each other.
    evidence: {cpus: system.online_cpus}
    fix: Run `export OMP_NUM_THREADS={system.online_cpus}`.
