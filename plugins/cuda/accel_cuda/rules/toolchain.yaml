# Accel needs no nvcc, so its rules are warnings: they serve engines that build extensions.
rules:
  - code: triton-libcuda-not-found
    summary: Triton cannot find libcuda to link its launcher to.
    source: libcuda_dirs in Triton's NVIDIA driver module
    stage: toolchain
    severity: warning
    when: triton_libcuda == false and libcuda.init == 0
    message: Triton cannot launch kernels, because it will not find libcuda.so.1.
    evidence: {found: env.TRITON_LIBCUDA_PATH or 'nothing through ldconfig', needed: libcuda.path}
    fix: Run `export TRITON_LIBCUDA_PATH={libcuda.folder}`.

  - code: triton-needs-newer-driver
    summary: Triton assembles for this card with CUDA 13, and the driver is of CUDA 12.
    source: the ptxas versions in Triton 3.9's wheel; NVIDIA's CUDA Compatibility guide
    stage: toolchain
    severity: warning
    for_each: cuda.usable
    when: packages.triton and item.capability >= [9, 0] and version(libcuda.cuda)[0] == 12
    versions: {packages.triton: ">=3.9"}
    message: >-
      Triton {packages.triton} assembles for the {item.name} with CUDA 13, which a driver for CUDA
      {libcuda.cuda} is unlikely to load.
    evidence: {found: libcuda.cuda, needed: "'13.0'"}
    fix: Upgrade the driver to 580, or run `{python.executable} -m pip install 'triton<3.9'`.

  - code: nvcc-gcc-mismatch
    summary: The nvcc that builds extensions does not work with the gcc that it would use.
    source: Spack's CUDA build rules; host_config.h of the toolkit
    stage: toolchain
    severity: warning
    when: nvcc.gcc and nvcc_host and not in_range(nvcc.gcc, '<=' + nvcc_host.newest_gcc)
    message: >-
      Extensions for {python.executable} would be built by nvcc {nvcc.version} ({nvcc.path}, chosen
      by {nvcc.chosen_by}), which fails with gcc {nvcc.gcc}.
    evidence:
      found: nvcc.gcc
      needed: nvcc_host.newest_gcc + ' or older'
      nvcc: nvcc.path
      gcc: nvcc.gcc_path
      python: python.executable
    fix:
      - &toolkit-without-root
        when: torch.cuda
        text: >-
          With no root, get the toolkit of torch's own version: `conda install -c nvidia
          cuda-toolkit={torch.cuda} && export CUDA_HOME=$CONDA_PREFIX`. Conda's cudatoolkit package
          has no nvcc.
      - >-
        To keep this nvcc, `conda install -c conda-forge gxx_linux-64={nvcc_host.install}` gives it
        a compiler with no root.
      - when: system.package_manager == 'apt'
        text: >-
          With root: `sudo apt install g++-{nvcc_host.install} && export CC=gcc-{nvcc_host.install}
          CXX=g++-{nvcc_host.install}`.

  - code: nvcc-torch-mismatch
    summary: The nvcc that builds extensions is of another CUDA generation than torch.
    source: the version checks of torch.utils.cpp_extension and of DeepSpeed's op builder
    stage: toolchain
    severity: warning
    when: nvcc.version and torch.cuda and version(nvcc.version)[0] != version(torch.cuda)[0]
    message: >-
      Extensions for {python.executable} would be built by nvcc {nvcc.version} ({nvcc.path}, chosen
      by {nvcc.chosen_by}), and its torch is built for CUDA {torch.cuda}.
    evidence: {found: nvcc.version, needed: torch.cuda, nvcc: nvcc.path, python: python.executable}
    fix: [*toolkit-without-root]

  - code: nvcc-too-old-for-gpu
    summary: The nvcc that builds extensions is older than the card.
    source: NVIDIA's compatibility guides for Ampere, Ada, Hopper and Blackwell
    stage: toolchain
    severity: warning
    for_each: cuda.usable
    when: >-
      (item.capability >= [10, 0] and version(nvcc.version) < [12, 8])
      or (item.capability >= [8, 9] and version(nvcc.version) < [11, 8])
      or (item.capability >= [8, 6] and version(nvcc.version) < [11, 1])
    message: >-
      nvcc {nvcc.version} ({nvcc.path}) cannot build extensions for the {item.name} (compute
      capability {item.capability_text}).
    evidence: {found: nvcc.version, nvcc: nvcc.path}
    fix: [*toolkit-without-root, A newer toolkit in CUDA_HOME cures it.]

  - code: cuda-toolkit-missing
    summary: An engine that builds CUDA extensions will find no nvcc.
    source: _find_cuda_home in torch.utils.cpp_extension
    stage: toolchain
    severity: warning
    when: >-
      nvcc and not nvcc.path
      and (launch.engine in ['deepspeed', 'mii'] or nvcc.chosen_by in ['CUDA_HOME', 'CUDA_PATH'])
    message: >-
      CUDA extensions cannot be built, because {nvcc.home} (chosen by {nvcc.chosen_by}) has no
      bin/nvcc.
    evidence: {file: nvcc.home}
    fix:
      - *toolkit-without-root
      - If there is a toolkit elsewhere, set CUDA_HOME to its folder.

  - code: cuda-toolkit-missing
    variant: headers
    summary: The toolkit keeps its headers where a build of an extension does not look.
    source: include_paths in torch.utils.cpp_extension; the layout of conda's CUDA 12 packages
    stage: toolchain
    severity: warning
    when: nvcc.path and nvcc.headers and not nvcc.headers_on_path
    message: Builds of extensions will not find cuda_runtime.h, which is in {nvcc.headers}.
    evidence: {found: nvcc.headers, needed: nvcc.home + '/include', variable: "'CPATH'"}
    fix: >-
      Run `export CPATH={nvcc.headers}:$CPATH LIBRARY_PATH={nvcc.headers}/../lib:$LIBRARY_PATH
      LD_LIBRARY_PATH={nvcc.headers}/../lib:$LD_LIBRARY_PATH`.
