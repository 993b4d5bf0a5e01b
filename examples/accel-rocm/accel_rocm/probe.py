"""Asks torch for the cards. It runs in a child process, which a driver may crash or hang."""


def cards():
    import torch

    found = []
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        target = card.gcnArchName.partition(":")[0]  # such as gfx942:sramecc+:xnack-
        found.append(
            {
                "index": index,
                "name": card.name,
                "target": target,
                "built": target in torch.cuda.get_arch_list(),
                "units": card.multi_processor_count,
                "integrated": bool(card.is_integrated),
                "total": card.total_memory,
                "free": torch.cuda.mem_get_info(index)[0],
            }
        )
    return found
