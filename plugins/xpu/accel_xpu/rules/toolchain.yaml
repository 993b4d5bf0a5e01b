# What Triton for XPU needs beyond accel/kernels/triton/rules.yaml. Any finding at this stage makes
# Accel run torch's kernels.
rules:
  - code: c-compiler-missing
    variant: xpu
    summary: Triton for XPU builds a C++ module at first use, and there is no C++ compiler.
    source: intel/intel-xpu-backend-for-triton, python/triton/runtime/build.py
    stage: toolchain
    severity: warning
    # With no C compiler either, that finding's fix brings both.
    when: xpu_toolchain and not xpu_toolchain.cxx and compiler.cc
    message: Triton cannot launch kernels, because there is no g++, clang++ or icpx on PATH.
    evidence: {found: env.CXX or 'none', needed: "'a C++ compiler'"}
    fix:
      - when: system.package_manager == 'apt'
        text: Run `sudo apt install g++`.
      - when: system.package_manager == 'dnf'
        text: Run `sudo dnf install gcc-c++`.
      - With no root, `conda install -c conda-forge cxx-compiler` gives one.

  - code: level-zero-missing
    variant: headers
    summary: Triton for XPU builds against Level Zero, whose development files are not installed.
    source: intel/intel-xpu-backend-for-triton, third_party/intel/backend/driver.py; a real build
    stage: toolchain
    severity: warning
    when: xpu_toolchain.error and not level_zero.loader_error
    message: >-
      Triton cannot launch kernels, because {xpu_toolchain.cxx} cannot build against Level Zero.
    evidence: {found: xpu_toolchain.error, needed: "'level_zero/ze_api.h and libze_loader.so'"}
    fix:
      - when: system.package_manager == 'apt'
        text: Run `sudo apt install libze-dev`.
      - when: system.package_manager == 'dnf'
        text: Run `sudo dnf install oneapi-level-zero-devel`.
      - With no root, `conda install -c conda-forge level-zero-devel` gives them.

  - code: triton-xpu-overwritten
    summary: The package `triton` shares its folder with Intel's Triton, and has replaced its files.
    source: intel/intel-xpu-backend-for-triton, issue 7143; the sizes that pip recorded
    stage: toolchain
    severity: warning
    when: xpu_toolchain.damaged
    message: >-
      Triton cannot compile for Intel GPUs, because the files of {xpu_toolchain.damaged} were
      replaced or removed. Installing or removing the package `triton` does that.
    evidence: {found: xpu_toolchain.damaged}
    fix: >-
      Run `{python.executable} -m pip uninstall triton`, and then `{python.executable} -m pip install
      --force-reinstall --no-deps {xpu_toolchain.damaged}=={xpu_torch.triton} --index-url
      https://download.pytorch.org/whl/xpu`.
