# Vulkan and Metal, which llama.cpp and ollama use and no plugin owns. docs/explain.md describes the format.
signatures:
  - code: vulkan-driver-missing
    source: VkResult
    match: ["<Error|VK_ERROR_>IncompatibleDriver", VK_ERROR_INCOMPATIBLE_DRIVER, "ggml_vulkan: Error: Vulkan 1.2 required"]
    when: not in_warning
    summary: No Vulkan driver is installed for the GPU, or it is too old.
    check: "`vulkaninfo --summary` does not list the GPU."
    fix: >-
      Install mesa-vulkan-drivers, or the vendor's driver. In a container add `--device /dev/dri`, or
      for NVIDIA `-e NVIDIA_DRIVER_CAPABILITIES=all`.
    explains: [crashed, gpu-unused, vulkan-call-failed]
  - code: vulkan-driver-fault
    source: VkResult
    summary: The Vulkan driver, or a layer that another program installed, fails on this work.
    check: Another driver release works, or a launch with VK_LOADER_LAYERS_DISABLE='~implicit~'.
    fix: Install the current driver, and remove overlays and recorders. GGML_VK_DISABLE_COOPMAT=1 avoids a common fault.
  - code: gpu-job-timed-out
    source: the kernel's GPU drivers, and Windows
    summary: One batch kept the GPU busy for longer than its driver allows, and the driver reset it.
    check: "`sudo dmesg` shows a ring, job or fence timeout."
    fix: Lower --ubatch-size, or raise the limit (amdgpu.lockup_timeout, or TdrDelay on Windows).
  - code: vulkan-call-failed
    kind: symptom
    source: VkResult
    match: [ErrorDeviceLost, "vk::DeviceLostError", VK_ERROR_DEVICE_LOST]
    summary: A call to Vulkan failed.
    candidates: [gpu-job-timed-out, vulkan-driver-fault, kernel-bug]
    fix: Try the vendor's own backend in the place of Vulkan.
  - code: vulkan-call-failed
    kind: symptom
    source: VkResult, as vulkan.hpp prints it
    match: ["vk::{}: Error<Unknown|InitializationFailed|FeatureNotPresent|ExtensionNotPresent>", "vk::Device::{}: ErrorUnknown", Compute pipeline creation failed]
    candidates: [vulkan-driver-fault, vulkan-driver-missing]
  - code: crashed
    kind: symptom
    source: signals, in a process that uses Vulkan
    match: [Segmentation fault, AccessViolation, access violation, "0xc0000005"]
    when: vulkan
    candidates: [vulkan-driver-fault, kernel-bug]
  - code: device-out-of-memory
    kind: symptom
    source: Vulkan, Metal and ggml
    match: [ErrorOutOfDeviceMemory, OutOfDeviceMemoryError, kIOGPUCommandBufferCallbackErrorOutOfMemory, MPS backend out of memory, "Device memory allocation of size {:int} failed"]
