"""The same log, however it was saved, pasted or cut into blocks, gives the same cause."""

import bz2
import gzip
import io
import json
import lzma
import random
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel.doctor.logs.explain import explain_file
from accel.doctor.logs.reader import BLOCK_BYTES
from accel.spi import InputError
from tests.explain.support import cases, codes, explain, quoted_numbers, saved_log

FOUNDING = ["old-gpu", "old-nvcc", "driver-804", "pipeline-imbalance", "oneccl-shm"]
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def wrapped(line, width=47):
    return "\n".join(line[at : at + width] for at in range(0, len(line), width))


#: These keep each line where it is.
DRESSINGS = {
    "ray": each_line(lambda line: f"\x1b[36m(RayWorkerWrapper pid=7)\x1b[0m {line}"),
    "compose": each_line(lambda line: f"vllm-1  | 2025-01-01T00:00:00.000Z [rank3]: {line}"),
    "colour": lambda text: text.replace(" ", "\x1b[1;31m \x1b[0m"),
    "json": each_line(lambda line: json.dumps({"log": f"\x1b[31m{line}\n", "stream": "stderr"})),
    "nbsp": lambda text: text.replace(" ", "\xa0"),
    "quoted": each_line(lambda line: f"> {line}  "),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
}
REFLOWS = {
    "one-line": lambda text: text.replace("\n", " "),
    "run-together": lambda text: text.replace("\n", ""),
    "escaped": json.dumps,
    "wrapped": each_line(wrapped),
    "comments": each_line(lambda line: f"{line}\n\nSame here, any news? 同样的问题\n```"),
    "interleaved": each_line(lambda line: f"Loading:  40%|####  | 2/5\r{line}INFO other rank"),
}
SAVINGS = {
    "utf-8-sig": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be": lambda text: ("\ufeff" + text).encode("utf-32-be"),
    "cp1252": lambda text: text.encode("cp1252", "replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zeros-first": lambda text: bytes(5000) + text.encode(),
}


@pytest.mark.parametrize("form", [*DRESSINGS, *REFLOWS, *SAVINGS])
def test_each_form_gives_the_same_cause(form):
    for name in FOUNDING:
        plain = explain(saved_log(name)).findings[0]
        messy = explain((DRESSINGS | REFLOWS | SAVINGS)[form](saved_log(name))).findings[0]
        assert (messy.code, messy.severity) == (plain.code, "error"), name
        if form not in REFLOWS:
            assert quoted_numbers(messy) == quoted_numbers(plain), name


@pytest.mark.parametrize("form", ["ray", "compose", "json", "crlf", "one-line", "run-together"])
def test_a_healthy_log_stays_healthy(form):
    assert explain((DRESSINGS | REFLOWS)[form](saved_log("healthy"))).verdict == "no-failure"


@SEEDED
@given(
    name=st.sampled_from(FOUNDING),
    dressing=st.sampled_from(list(DRESSINGS)),
    saving=st.sampled_from(["utf-16", "utf-8-sig", "gzip"]),
    blocks=st.integers(1, 3),
    short_by=st.integers(0, 4000),
)
def test_block_edges_change_neither_count_nor_line(name, dressing, saving, blocks, short_by):
    filler = "INFO-é-step\n" * ((blocks * BLOCK_BYTES - short_by) // 13)
    ending = DRESSINGS[dressing]("\n") if dressing in ("cr", "crlf") else "\n"
    filler = filler.replace("\n", ending)
    plain = explain(saved_log(name)).findings[0]
    log = filler + DRESSINGS[dressing](saved_log(name)) + filler
    found = explain(SAVINGS[saving](log)).findings[0]
    assert found.code == plain.code
    assert quoted_numbers(found) == [n + filler.count(ending) for n in quoted_numbers(plain)]
    assert found.evidence.get("occurrences") == plain.evidence.get("occurrences")


def test_no_hit_is_lost_or_counted_twice_at_any_edge():
    spacing = random.Random(0)
    line = "Duplicate \x1b[1mGPU\x1b[0m detected\r\n"
    log = "".join("x" * spacing.randrange(3000) + line for _ in range(450))
    explanation = explain(log)
    assert (explanation.findings[0].evidence["occurrences"], explanation.lines) == (450, 450)


FRAGMENTS = [log for case in cases().values() for log in case["found"]]


@SEEDED
@given(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=30) | st.just("9" * 5000), max_size=8)
)
def test_any_mixture_gives_findings_that_quote_real_lines(parts):
    log = "start of the log\n" * 20 + "\n".join(parts)
    explanation = explain(log)
    assert explanation.findings
    has_error = any(finding.severity == "error" for finding in explanation.findings)
    assert has_error == (explanation.verdict != "no-failure")
    for finding in explanation.findings:
        if "lines" in finding.evidence:
            assert all(20 < n <= log.count("\n") + 1 for n in quoted_numbers(finding))


@SEEDED
@given(st.sampled_from([b"", b"\x1f\x8b", b"\xff\xfe", b"\xfd7zXZ"]), st.binary(max_size=200))
def test_any_bytes_are_read_or_refused_by_name(start, rest):
    try:
        assert explain(start + rest).findings
    except InputError as error:
        assert error.findings[0].code == "log-unreadable"


def test_a_quote_from_one_huge_line_is_short():
    (finding,) = explain("x " * 100_000 + "Duplicate GPU detected" + " y" * 100_000).findings
    assert len(finding.evidence["lines"][0]) < 500


def test_utf_16_appended_to_a_plain_log():
    log = b"plain start\n" * 1000 + "Duplicate GPU detected\r\n".encode("utf-16")
    assert codes(log) == ["duplicate-gpu-ranks"]


def test_what_a_broken_gzip_file_still_holds_is_read():
    log = saved_log("driver-804") + "".join(f"step {n}\n" for n in range(5000))
    assert codes(gzip.compress(log.encode())[:-2000]) == ["forward-compat-804", "log-damaged"]


@pytest.mark.parametrize("name, packed", [("log.gz", bytes), ("log.txt", gzip.compress)])
def test_the_content_says_whether_a_file_is_compressed(tmp_path, name, packed):
    (tmp_path / name).write_bytes(packed(b"Duplicate GPU detected\n"))
    assert explain_file(tmp_path / name).findings[0].code == "duplicate-gpu-ranks"


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("log"), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [random.Random(0).randbytes(4096), zipped(saved_log("driver-804")), b"\x1f\x8bxx"],
    ids=["noise", "zip", "not-gzip"],
)
def test_what_is_no_log_is_refused(data):
    with pytest.raises(InputError):
        explain(data)
