# What a failing line's own words say of Intel's stack. docs/explain.md describes the format.
words:
  intel: xpu|sycl|intel|arc\b|dpcpp|ipex|level ?zero|oneapi
  oneapi: oneapi|setvars|(lib)?(sycl\d*|mkl|svml|dnnl|tbb|ur loader|pi level zero|libmmd)\b
  level_zero: level ?zero|ze (loader|api|init|intel)|libze
  opencl: opencl|icd\b|cl platform
  render_node: /dev/dri|render ?d\d|render group
  operator: operator|aten::|op\b|primitive
  fp64: fp64|float64|double\b
  selector: device selector|device filter
  ipex: ipex|intel extension for

readings:
  names:
    - {code: render-group-missing, says: render_node denied}
    - {code: oneapi-device-selector-invalid, says: selector invalid|unknown}
    - {code: fp64-unsupported, says: fp64 unsupported}
    - {code: level-zero-missing, says: level_zero missing|unloadable|unavailable -memory}
    - {code: oneapi-version-mismatch, says: oneapi library|version|command missing|unloadable|differs|built_for}
    - {code: ipex-torch-mismatch, says: ipex named_package version differs|needs|unsupported}
    - {code: xpu-operation-unsupported, says: intel operator unsupported}
    - {code: xpu-driver-fault, says: intel driver outdated|unsupported}
  suggests:
    - {code: opencl-driver-hidden, says: opencl missing|unavailable|unloadable}
    - {code: container-without-gpu, says: render_node missing}
    - {code: level-zero-missing, says: intel gpu missing|unavailable -package -attribute -install -library}
  hints:
    - {code: xpu-driver-fault, says: level_zero|opencl}
