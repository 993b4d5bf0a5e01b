from accel.spi import DEVICE_STAGES, Device, Discovery, Stage, rule_findings


def discover(facts):
    if facts["rocm_cards"] is None:  # this torch is not for ROCm
        return Discovery()
    triton_works = not rule_findings(facts, "rocm", [Stage.TOOLCHAIN])
    cards = sorted(facts["rocm_cards"], key=lambda card: card["integrated"])
    devices = tuple(
        Device(
            backend="rocm",
            index=card["index"],
            name=card["name"],
            torch_device=f"cuda:{card['index']}",  # a ROCm torch keeps CUDA's names
            total_memory=card["total"],
            free_memory=min(card["free"], card["total"]),
            dtypes=("bfloat16", "float16", "float32"),
            shares_host_memory=card["integrated"],
            features=frozenset({"triton"} if triton_works else ()),
            details={"target": card["target"], "units": card["units"]},
        )
        for card in cards
        if card["built"]
    )
    return Discovery(devices, rule_findings(facts, "rocm", DEVICE_STAGES))
