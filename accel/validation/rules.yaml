# Rules that hold for every backend. docs/rules.md describes the language.
rules:
  - code: torch-missing
    summary: The Python that runs Accel has no torch.
    source: Accel's requirements
    stage: runtime
    severity: error
    when: not torch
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
    fix:
      - when: env.LD_LIBRARY_PATH
        text: >-
          A library in LD_LIBRARY_PATH may stand in front of torch's own: try
          `env -u LD_LIBRARY_PATH {python.executable} -c 'import torch'`.
      - Reinstall it with `{python.executable} -m pip install --force-reinstall torch`.
