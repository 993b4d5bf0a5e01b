# What a failing line's own words say of Intel's stack. docs/explain.md describes the format.
words:
  intel: xpu|sycl|intel|arc\b|dpcpp|ipex|level ?zero|oneapi
  oneapi: oneapi|setvars|(lib)?(sycl\d*|mkl|svml|dnnl|tbb|ur loader|pi level zero|libmmd)\b|icpx|icx\b
  level_zero: level ?zero|ze (loader|api|init|intel)|libze
  opencl: opencl|icd\b|cl platform
  native_api: native api|sycl::|ur (result|error)|pi error
  huge: allocate (4[3-9]\d{8}|[5-9]\d{9}) bytes|4 ?gi?b\b
  ccl: ccl error|one ?ccl|xccl|ipc handle
  mixed: different sycl devices|igpu|integrated
  libfabric: ofi\b|libfabric|fi (getinfo|provider)
  render_node: /dev/dri|render ?d\d|render group
  operator: operator|aten::|op\b|primitive
  fp64: fp64|float64|double\b
  selector: device selector|device filter
  ipex: ipex|intel extension for

readings:
  names:
    - {code: render-group-missing, says: render_node denied -amd}
    - {code: oneapi-device-selector-invalid, says: selector invalid|unknown}
    - {code: fp64-unsupported, says: fp64 unsupported}
    - {code: level-zero-missing, says: level_zero missing|unloadable|unavailable -memory}
    - {code: oneapi-version-mismatch, says: oneapi library|version|command|header missing|unloadable|differs|built_for}
    - {code: ipex-torch-mismatch, says: ipex named_package version differs|needs|unsupported}
    - {code: xpu-operation-unsupported, says: intel operator unsupported}
    - {code: xpu-driver-fault, says: intel driver outdated|unsupported}
    - {code: igpu-dgpu-mix, says: intel mixed}
    - {code: ofi-provider-unavailable, says: libfabric}
  suggests:
    - {code: opencl-driver-hidden, says: opencl missing|unavailable|unloadable}
    - {code: container-without-gpu, says: render_node missing}
    - {code: level-zero-missing, says: intel gpu missing|unavailable -package -attribute -install -library}
    - {code: arc-4gb-allocation-limit, says: intel huge exhausted|exceeds}
  hints:
    - {code: xpu-peer-transfer-fails, says: ccl}
    - {code: xpu-driver-fault, says: level_zero|opencl|native_api}
