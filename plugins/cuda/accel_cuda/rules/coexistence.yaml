# Where NVIDIA's libraries get in the way of a launch on another device.
rules:
  - code: multiple-platforms-detected
    summary: A vLLM built for another device also sees NVIDIA's cards, and may refuse to choose.
    source: resolve_current_platform_cls_qualname in vLLM's platforms module
    stage: settings
    severity: warning
    when: >-
      launch.engine == 'vllm' and (matches(packages.vllm, '[+.](cpu|xpu)')
      or env.VLLM_TARGET_DEVICE in ['cpu', 'xpu']) and nvml.cards
    message: >-
      This vLLM is for another device and NVML shows NVIDIA cards, so it may stop with "Only one
      platform plugin can be activated".
    evidence: {found: packages.vllm or env.VLLM_TARGET_DEVICE}
    fix: Upgrade vLLM, or run it in a container that is not given the NVIDIA cards.
