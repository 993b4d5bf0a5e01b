# Rules that hold for every backend. docs/rules.md describes the language.
rules:
  - code: torch-missing
    summary: The Python that runs Accel has no torch.
    source: Accel's requirements
    stage: runtime
    severity: error
    when: launch.uses_torch and not torch
    message: torch is not installed for {python.executable}.
    evidence: {python: python.executable}
    fix: Run `{python.executable} -m pip install torch`.

  - code: torch-import-failed
    summary: Importing torch raises an exception.
    source: a real import, in a child process
    stage: runtime
    severity: error
    when: torch_import.error
    message: Importing torch {torch.version} fails with {torch_import.error}
    evidence: {found: torch_import.error, file: torch.path}
    fix: &repair-torch
      - when: env.LD_LIBRARY_PATH
        text: >-
          A library in LD_LIBRARY_PATH may stand in front of torch's own: try
          `env -u LD_LIBRARY_PATH {python.executable} -c 'import torch'`.
      - Reinstall it with `{python.executable} -m pip install --force-reinstall torch`.
      - when: matches(torch.version, '[+]')
        text: Add the --index-url from which {torch.version} came, or pip takes another build.

  - code: torch-import-failed
    variant: crash
    summary: Importing torch ends the process.
    source: a real import, in a child process
    stage: runtime
    severity: error
    when: torch_crash
    message: "Importing torch {torch.version} ends the process: {torch_crash}"
    evidence: {found: torch_crash, file: torch.path}
    fix: *repair-torch

  - code: cpu-instruction-missing
    summary: The CPU lacks instructions that other engines' builds assume.
    source: /proc/cpuinfo; the build options of llama.cpp and of vLLM's CPU backend
    stage: runtime
    severity: warning
    when: launch.engine != 'accel' and system.machine == 'x86_64' and 'avx2' not in system.cpu_flags
    message: >-
      This CPU has no {"AVX2" if "avx" in system.cpu_flags else "AVX"}, so a build of
      {launch.engine} that assumes it will stop with "Illegal instruction".
    evidence: {found: system.cpu_flags, needed: "'avx2'"}
    fix: >-
      Build the engine on this machine. In a virtual machine, pass the host's CPU model through.
      Accel chooses its own kernels by the CPU, and needs neither.

  - code: extension-abi-mismatch
    summary: A compiled extension was built for another version of torch.
    source: a real load of the extension's libraries after torch, in a child process
    stage: runtime
    severity: warning
    error_when: >-
      launch.engine != 'accel' and item.name in [launch.engine, 'flash-attn', 'sgl-kernel']
    for_each: extensions
    when: item.error
    message: >-
      {item.name} {item.version} was built for another torch than {torch.version}, and fails to load.
    evidence: {file: item.file, found: item.error, needed: torch.version}
    fix: >-
      Install the build of it for this torch, or remove it with
      `{python.executable} -m pip uninstall {item.name}`.

  - code: gloo-wrong-interface
    variant: host-name
    summary: Ranks span hosts, and Gloo would give the others this host's loopback address.
    source: Gloo uses the address of the host's name unless GLOO_SOCKET_IFNAME is set
    stage: collective
    severity: warning
    error_when: launch.engine != 'accel'
    when: host_name.loopback
    message: >-
      This host's name {"resolves to loopback" if host_name.resolves else "does not resolve"}, so
      Gloo would tell the other hosts to connect to 127.0.0.1.
    evidence: {variable: "'GLOO_SOCKET_IFNAME'", found: "'unset'", needed: interface_names.routed}
    fix: >-
      On each host, name the interface that reaches the others, such as with
      `export GLOO_SOCKET_IFNAME={interface_names.routed[0] or 'eth0'}`.

  - code: gloo-wrong-interface
    variant: absent
    summary: GLOO_SOCKET_IFNAME names an interface that is absent, down or without an address.
    source: torch.distributed's documentation, on choosing the network interface
    stage: collective
    severity: error
    for_each: split(env.GLOO_SOCKET_IFNAME)
    when: launch.world_size > 1 and item not in interface_names.usable
    message: GLOO_SOCKET_IFNAME names "{item}", and no such interface is up and has an address.
    evidence: {variable: "'GLOO_SOCKET_IFNAME'", found: item, needed: interface_names.usable}
    fix: >-
      Run `export GLOO_SOCKET_IFNAME={launch.spans_hosts and interface_names.routed[0] or 'lo'}`.

  - code: extension-cache-unwritable
    summary: torch cannot write the folder in which it builds other engines' extensions.
    source: torch.utils.cpp_extension
    stage: toolchain
    severity: warning
    when: >-
      not caches.extensions.writable
      and (launch.engine != 'accel' or packages.deepspeed or env.TORCH_EXTENSIONS_DIR)
    message: Extensions cannot be built, because {caches.extensions.path} cannot be written.
    evidence: {file: caches.extensions.path, variable: "'TORCH_EXTENSIONS_DIR'"}
    fix: Run `export TORCH_EXTENSIONS_DIR=$(mktemp -d)`, or name a folder of yours that lasts.

  - code: python-differs
    summary: Another engine's launch would start a different Python from the one that was checked.
    source: PATH
    stage: toolchain
    severity: warning
    when: launch.engine != 'accel' and python.other_on_path
    message: >-
      These checks looked at the packages of {python.executable}, but `python` starts
      {python.other_on_path}.
    evidence: {found: python.other_on_path, needed: python.executable, variable: "'PATH'"}
    fix: >-
      Activate the launch's environment, install Accel there and run `accel doctor` again.
