"""Decode speed with speculation over that without it, in turns, on SmolLM2's real weights.

Usage: python benchmarks/speculation.py [ngram | draft] [ROUNDS]
"""

import inspect
import statistics
import sys
import textwrap
import time

import accel
from accel.engine.scheduling.request import Request

SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct"
TEXT = (
    "The lighthouse at the end of the harbour wall was built in 1871, after two ships had run "
    "aground in one winter. Its keeper climbed ninety steps every evening to light the lamp, and "
    "wrote the weather into a book that is now in the town museum. The lamp has been electric "
    "since 1934, and nobody has lived in the tower since 1988. On clear nights its beam can be "
    "seen from the islands, twenty miles to the west."
)
EDITS = {
    "edit a text": f"Repeat this text word for word, but change 1871 to 1872.\n\n{TEXT}",
    "edit a function": "Rename the argument `prefix` to `margin`. Give the whole function.\n\n"
    f"```python\n{inspect.getsource(textwrap.indent)}```",
}
TOPICS = ("the sea", "chess", "bread", "volcanoes", "jazz", "bees", "trains", "glass")
CHAT = [f"{ask} {topic}." for ask in ("Write a story about", "Tell me about") for topic in TOPICS]
QUESTIONS = ["Why is the sky blue?", "Write a Python function that tests for a prime number."]


def decode_speed(llm: accel.LLM, prompts: list[str], tokens: int) -> tuple[float, list[Request]]:
    params = accel.SamplingParams(max_tokens=tokens, temperature=0)
    ids = (llm.chat_prompt([{"role": "user", "content": prompt}]) for prompt in prompts)
    requests = [llm.engine.add(each, params) for each in ids]
    while not requests[-1].pieces:
        llm.engine.step()
    start, count = time.perf_counter(), 0
    while llm.engine.busy:
        count += len(llm.engine.step())
    return count / (time.perf_counter() - start), requests


def compare(llm: accel.LLM, name: str, prompts: list[str], tokens: int, rounds: int) -> None:
    speculator, speeds, answers = llm.engine.speculator, {True: [], False: []}, {}
    for turn in range(rounds):
        for drafts in (turn % 2 == 0, turn % 2 == 1):
            llm.engine.speculator = speculator if drafts else None
            speed, requests = decode_speed(llm, prompts, tokens)
            speeds[drafts].append(speed)
            answers[drafts] = [request.completion() for request in requests]
    llm.engine.speculator = speculator
    assert [c.token_ids for c in answers[True]] == [c.token_ids for c in answers[False]]
    ratios = [ours / plain for ours, plain in zip(speeds[True], speeds[False], strict=True)]
    accepted = sum(each.accepted_tokens for each in answers[True])
    drafted = sum(each.drafted_tokens for each in answers[True])
    print(
        f"{name}: {statistics.median(speeds[False]):.1f} tokens/s without, "
        f"{statistics.median(ratios):.2f}x with ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"{accepted} of {drafted} drafts accepted",
        flush=True,
    )


def main(kind: str = "ngram", rounds: str = "5") -> None:
    if kind == "ngram":
        llm = accel.LLM(SMOL.format("360M"), device="cpu", low_bit="sym_int4")
        for name, prompt in EDITS.items():
            compare(llm, name, [prompt], 128, int(rounds))
        compare(llm, "free text", CHAT[:1], 128, int(rounds))
        compare(llm, "16 sequences", CHAT, 64, int(rounds))
        return
    draft = {"model": SMOL.format("135M")}
    llm = accel.LLM(SMOL.format("1.7B"), device="cpu", low_bit="sym_int8", speculative_config=draft)
    for question in QUESTIONS:
        compare(llm, question, [question], 64, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
