# What a log shows of NVIDIA's cards and software. docs/explain.md describes the format.
facts:
  cuda.used.0.capability:
    - {match: "compute capability<|:> {cc:version}", when: "matches(before, 'Device [0-9]|Your .* has') and '.' in cc", value: version(cc)}
    - {match: "library=cuda ... compute={cc:version}", value: version(cc)}
    - {match: "with CUDA capability sm_{sm:int}", value: "[sm // 10, sm % 10]"}
    - {match: ["RTX 50<5|6|7|8|9>0", "RTX PRO <2000|4000|4500|5000|6000>"], value: "[12, 0]"}
    - {match: [NVIDIA GB10, DGX Spark], value: "[12, 1]"}
    - {match: ["NVIDIA <B200|GB200|B300|GB300>"], value: "[10, 0]"}
    - {match: ["NVIDIA <H100|H200|H800|H20|GH200>"], value: "[9, 0]"}
    - {match: ["RTX 40<6|7|8|9>0", NVIDIA L4, NVIDIA L20, Ada Generation], value: "[8, 9]"}
    - {match: ["NVIDIA <A100|A800|A30>", A100-SXM], value: "[8, 0]"}
    - {match: ["RTX 30<5|6|7|8|9>0", "RTX A<4|5|6>000", "NVIDIA <A10|A40>"], value: "[8, 6]"}
    - {match: ["RTX 20<6|7|8>0", GTX 1650, GTX 1660, Tesla T4, Quadro RTX, TITAN RTX], value: "[7, 5]"}
    - {match: [Tesla V100, "V100-<SXM|PCIE>"], value: "[7, 0]"}
    - {match: ["GTX 10<5|6|7|8>0", Tesla P4, Quadro P], value: "[6, 1]"}
    - {match: Tesla P100, value: "[6, 0]"}
    - {match: ["GTX 9<5|6|7|8>0", "Tesla M<4|6>0"], value: "[5, 2]"}
    - {match: "Tesla K<2|4|8>0", value: "[3, 5]"}
  libcuda.cuda:
    - {match: "Driver Version: {:version} CUDA Version: {number:version}", value: number}
  torch.cuda:
    - match: ["CUDA used to build PyTorch: {number:version}", "torch cuda version ... {number:version}"]
      value: number
    - {when: "matches(torch.version, '[+]cpu')", value: "null"}
  nvcc.version:
    - {match: ["nvcc version ... {number:version}", "Cuda compilation tools, release {number:version}"], value: number}
  nvcc.gcc:
    - {match: "GCC version: (...) {number:version}", value: number}
  env.CUDA_VISIBLE_DEVICES:
    - {match: "CUDA_VISIBLE_DEVICES={listed}", when: "matches(listed, '^(GPU|MIG)-')", value: listed}

clues:
  new_target: sm_1{:int}... is not a recognized processor
  other_card: [Arc(TM), Intel Arc, intel_extension_for, ipex_llm]
  built_for: PyTorch install supports CUDA capabilities sm_{lowest:int}
  built_for_cc: "hardware CCs it supports: ... - {lowest:version} which supports"
  filtered: Filtered compute capabilities [{cc:version}
  nvcc:
    - nvcc version ... {release:version}
    - Cuda compilation tools, release {release:version}
    - Installed CUDA version {release:version}
  nvcc_path: "] {folder}/nvcc -"
  python: "{folder}/site-packages/torch/utils/cpp_extension.py"
  interface: NCCL_SOCKET_IFNAME set <by environment to|to> {name}
