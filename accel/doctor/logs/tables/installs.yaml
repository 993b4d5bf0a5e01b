# pip and uv, before anything runs. docs/explain.md describes the format.
signatures:
  - code: no-distribution
    kind: symptom
    source: pip and uv
    match: ["No matching distribution found for {name}", Could not find a version that satisfies, "wheels with a matching <Python|platform>"]
    when: not in_warning
    summary: The index has no release of a package that suits this Python and this system.
    candidates:
      - python-version-unsuitable
      - {code: platform-unsupported, likely: "matches(text, 'platform') or matches(name, '^(triton|nvidia-|uvloop|xformers)') and other_system"}
      - {code: package-index-wrong, likely: "matches(name, r'\\+|\\.dev|a0') or index_failed"}
    fix: "`pip debug --verbose` lists the wheel tags that this Python takes."
  - code: no-distribution
    kind: error
    source: uv's resolver
    match: No solution found when resolving
    when: not in_warning
    candidates: [package-version-conflict, package-index-wrong, python-version-unsuitable]
  - code: package-index-wrong
    source: pip and uv
    summary: That build is on another index, such as torch's or Intel's, or the index does not answer.
    check: "`pip index versions NAME`, with the same index options, does not list it."
    fix: Give the index that the engine's instructions name, with `--extra-index-url`.
  - code: build-isolated
    source: pip and uv, on a setup.py that imports torch
    match: "No module named <torch|packaging|psutil>"
    when: isolated_build and not in_warning
    summary: The package needs torch while it builds, and the installer builds it in an empty environment.
    fix: Install torch, packaging, psutil, ninja and wheel first, and then the package with `--no-build-isolation`.
    explains: [package-missing, wheel-build-failed]

clues:
  other_system: [win_amd64, macosx_]
  index_failed: ["Retrying (Retry(total=", Could not fetch URL]
  isolated_build: [pip-build-env-, "Getting requirements to build <wheel|editable>", "The build backend returned an error"]
