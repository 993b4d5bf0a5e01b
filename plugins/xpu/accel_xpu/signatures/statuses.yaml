# The error enumerations of Level Zero, the Unified Runtime and oneDNN, and Intel's compiler. A
# member that is not here is quoted as an unknown error. docs/explain.md describes the format.
signatures:
  - code: xpu-call-failed
    kind: symptom
    source: ze_result_t, ur_result_t and pi_result
    match: &status [ZE_RESULT_ERROR_, UR_RESULT_ERROR_, PI_ERROR_]
    status: [UNKNOWN, INVALID_ARGUMENT, INVALID_VALUE, INVALID_NULL, INVALID_KERNEL, INVALID_OPERATION, UNSUPPORTED_FEATURE, UNSUPPORTED_ENUMERATION, INVALID_CONTEXT]
    when: not in_warning and not matches(before, 'IpcHandle')
    summary: A call to the GPU's runtime failed.
    candidates:
      - xpu-driver-fault
      - {code: xpu-peer-transfer-fails, when: launch.has_peers != false, likely: launch.has_peers}
      - {code: igpu-dgpu-mix, when: integrated, likely: discrete}
      - oneapi-version-mismatch
    fix: UR_LOG_LEVEL_ZERO=level:debug shows the call.
  - code: xpu-call-failed
    kind: symptom
    source: the SYCL runtime, which may give no status
    match: ["RuntimeError: UR error", No kernel named _Z, "SYCL error: CHECK_TRY_ERROR"]
  - {code: xpu-device-lost, kind: symptom, source: ze_result_t and ur_result_t, match: *status, status: [DEVICE_REQUIRES_RESET, DEVICE_IN_LOW_POWER_STATE, SURVIVABILITY_MODE_DETECTED]}
  - {code: xpu-kernel-build-failed, kind: symptom, source: ze_result_t and ur_result_t, match: *status, status: [MODULE_BUILD_FAILURE, MODULE_LINK_FAILURE, PROGRAM_LINK_FAILURE, INVALID_NATIVE_BINARY, INVALID_BINARY, COMPILER_NOT_AVAILABLE]}
  - {code: xpu-not-found, kind: symptom, source: ze_result_t and ur_result_t, match: *status, status: [UNINITIALIZED, DEVICE_NOT_FOUND, DEPENDENCY_UNAVAILABLE], when: not in_warning}
  - {code: render-group-missing, source: ze_result_t, match: *status, status: [INSUFFICIENT_PERMISSIONS], when: not in_warning}
  - {code: arc-4gb-allocation-limit, source: ze_result_t and ur_result_t, match: *status, status: [UNSUPPORTED_SIZE, INVALID_USM_SIZE]}
  - {code: oneapi-version-mismatch, source: ze_result_t and ur_result_t, match: *status, status: [UNSUPPORTED_VERSION], when: not in_warning}
  - code: xpu-kernel-build-failed
    kind: symptom
    source: oneDNN and Intel's graphics compiler
    match: [device not found in the given context, "IGC: Internal Compiler Error", could not execute a primitive]
    candidates:
      - xpu-driver-fault
      - {code: oneapi-version-mismatch, likely: "matches(text, 'given context')"}
  - code: xpu-operation-unsupported
    source: oneDNN's dnnl_unimplemented, the SYCL runtime and torch
    match:
      - could not create a primitive descriptor
      - is not currently implemented for the XPU device
      - Sub-group size {:int} is not supported on the device
      - <requires XMX|joint_matrix is not supported>
    summary: The installed stack has no kernel for this operation, type or shape on this GPU.
    check: The same operation works on the CPU, or in another dtype.
    fix: Upgrade torch, or try float16 or float32. PYTORCH_ENABLE_XPU_FALLBACK=1 runs a missing operator on the CPU.
    candidates: [{code: xpu-driver-fault, when: "matches(text, 'descriptor|Sub-group')"}]
  - code: xpu-free-memory-query-unsupported
    source: torch.xpu
    match: doesn't support querying the available free memory
    summary: This GPU, or its driver, cannot report its free memory. Integrated GPUs and WSL2 often cannot.
    check: "`torch.xpu.mem_get_info()` fails on its own."
    fix: >-
      If the message names an integrated GPU, choose the card with ZE_AFFINITY_MASK. Otherwise
      upgrade the compute runtime, and set ZES_ENABLE_SYSMAN=1.
    candidates: [xpu-driver-fault]
  - code: xpu-driver-fault
    source: Intel's compute runtime
    match: "Abort was called at {:int} line in file"
    candidates: [resizable-bar-off, activations-do-not-fit]
    explains: [crashed]
  - code: ccl-ipc-failed
    kind: symptom
    source: oneCCL's handle manager
    match: "mem_to_ipc_handle: <condition|EXCEPTION>"
    candidates: [ccl-pidfd-unavailable, xpu-peer-transfer-fails]
  - code: xpu-not-found
    kind: symptom
    source: torch.xpu and llama.cpp
    match: [XPU device count is zero, can not find preferred GPU platform]
    when: not in_warning or no_device
    explains: [no-device-detected]
