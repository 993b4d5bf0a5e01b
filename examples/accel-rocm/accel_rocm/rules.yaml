rules:
  - code: rocm-target-not-built
    summary: The installed torch has no code for a card.
    source: torch.cuda.get_arch_list
    stage: runtime
    severity: warning
    for_each: rocm_cards
    when: not item.built
    message: torch {torch.version} has no code for {item.name} ({item.target}), so it is not used.
    evidence: {found: item.target}
    fix: Install a torch that is built for {item.target}.
