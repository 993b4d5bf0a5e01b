"""Every signature against a log that it fits and a near miss, and the schema of their files."""

import pytest

from accel.doctor.logs.signatures import Kind
from accel.registry.plugins import Registry
from accel.spi import Checks
from tests.explain.support import cases, codes, explain, readings, seen_in, signatures


@pytest.mark.parametrize("code", cases())
def test_code_is_found_and_its_near_miss_is_not(code):
    for log in cases()[code]["found"]:
        first = explain(log).findings[0]
        assert code in (first.code, first.evidence.get("symptom")), log
    assert code not in [sighting.code for sighting in seen_in(cases()[code]["not"])]


def test_every_signature_has_a_case():
    matched = [
        match.signature
        for code, case in cases().items()
        for log in case["found"]
        for sighting in seen_in(log)
        for match in sighting.matches
        if sighting.code == code
    ]
    assert [(s.code, s.source) for s in signatures() if s.match and s not in matched] == []


def test_every_code_that_a_signature_names_exists():
    known = {signature.code for signature in signatures()}
    assert {code for signature in signatures() for code in signature.explains} <= known
    offered = {each.code for signature in signatures() for each in signature.candidates}
    offered |= {reading.code for _, reading in readings()}
    unmatched = known - {signature.code for signature in signatures() if signature.match}
    assert unmatched - offered == {"failure-suspected"}
    assert offered - {signature.code for signature in signatures() if signature.check} == set()
    assert not offered & {s.code for s in signatures() if s.kind is Kind.SYMPTOM}


OUTSIDER = """
signatures:
  - code: npu-firmware-old
    source: the NPU runtime
    versions: ">=3"
    match: "firmware {found:version} is too old for {card}"
    when: version(found) < [2]
    summary: The firmware is too old.
    detail: It is {found}.
    advice: Run `npu-flash {card}`.
    fix: Reboot afterwards.
words:
  microcode: microcode|ucode
readings:
  names:
    - {code: npu-firmware-old, says: microcode outdated}
"""


def with_file(tmp_path, text):
    (tmp_path / "npu.yaml").write_text(text)
    return Registry(checks=[Checks(backend="npu", signature_files=(tmp_path / "npu.yaml",))])


def test_an_outsiders_signature_is_used_and_log_text_is_quoted_in_its_command(tmp_path):
    log = "firmware 1.4 is too old for $HOME&reboot"
    (finding,) = explain(log, with_file(tmp_path, OUTSIDER)).findings
    assert finding.message == "The firmware is too old. It is 1.4."
    assert finding.fix == "Run `npu-flash '$HOME&reboot'`. Reboot afterwards."
    assert codes(log) == ["cause-unknown"]


def test_an_outsiders_words_are_read_with_the_cores(tmp_path):
    explanation = explain("RuntimeError: upgrade the microcode", with_file(tmp_path, OUTSIDER))
    assert (explanation.verdict, explanation.findings[0].code) == ("candidates", "npu-firmware-old")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("summary:", "sumary:", "Did you mean summary?"),
        ("    fix: Reboot afterwards.\n", "", "fix is missing"),
        ('">=3"', "recent", "not a version range"),
        ("{found:version}", "{found:date}", "not date"),
        ("firmware {found:version} is too old for", "fw {found:version}", "plain characters"),
        ("version(found) < [2]", "__import__('os')", "calls something other than"),
        ("version(found)", "version(lost)", "lost is neither"),
        ("    when:", "    kind: hint\n    candidates: [crashed]\n    when:", "a hint has no"),
        ("    when:", "    kind: symptom\n    candidates: [x]\n    when:", "x has no signature"),
        ("|ucode", "|ucode(", "microcode: missing )"),
        ("microcode outdated", "microcode aged", "aged is neither a word"),
        ("{code: npu-firmware-old", "{code: npu-old", "npu-old has no signature"),
        ("signatures:", "signatures: [", "npu.yaml"),
    ],
)
def test_a_bad_file_is_named_and_the_others_still_work(tmp_path, old, new, complaint):
    registry = with_file(tmp_path, OUTSIDER.replace(old, new))
    cause, refusal = explain("Torch not compiled with NPU enabled", registry).findings
    assert (cause.code, refusal.code) == ("torch-build-lacks-accelerator", "signatures-invalid")
    assert complaint in refusal.message
