"""The cause beats the last line."""

import pytest

from tests.explain.support import codes, explain, quoted_numbers, saved_log

READY = "INFO:     Application startup complete.\n"
ERROR_804 = "/opt/conda/lib/a.py: UserWarning: ...already set an error? Error 804: forward compat\n"


@pytest.mark.parametrize(
    ("name", "expected", "lines", "facts"),
    [
        ("old-gpu", ["gpu-arch-too-old-for-kernel"], [8, 12], ["7.0", "8.0"]),
        (
            "old-nvcc",
            ["nvcc-gcc-mismatch", "nvcc-torch-mismatch"],
            [4, 6, 8, 11],
            ["11.5", "/usr/bin/nvcc", "python3.12"],
        ),
        ("driver-804", ["forward-compat-804"], [19], ["804"]),
        ("pipeline-imbalance", ["pipeline-stage-imbalance"], [1, 2, 5, 6], ["43.1 GiB", "2.9 GiB"]),
        ("oneccl-shm", ["shm-too-small"], [2, 5, 6, 8], ["64.0 MiB", "missing provider"]),
    ],
)
def test_founding_case(name, expected, lines, facts):
    explanation = explain(saved_log(name))
    cause = explanation.findings[0]
    assert explanation.verdict == "cause"
    assert [finding.code for finding in explanation.findings] == expected
    assert cause.severity == "error"
    assert quoted_numbers(cause) == lines
    assert all(fact in cause.message for fact in facts), cause.message


def test_the_misleading_line_is_shown_as_a_consequence():
    (cause,) = explain(saved_log("driver-804")).findings
    assert "4: NotImplementedError: Sharded RefinedWeb requires" in cause.evidence["led_to"][0]


@pytest.mark.parametrize(
    ("name", "telling", "verdict", "first"),
    [
        ("driver-804", "Error 804", "candidates", "attention-kernel-missing"),
        ("oneccl-shm", "/dev/shm", "candidates", "ofi-provider-unavailable"),
        ("pipeline-imbalance", "weights took", "cause", "weights-do-not-fit"),
    ],
)
def test_without_the_telling_line_the_cause_is_not_claimed(name, telling, verdict, first):
    lines = [line for line in saved_log(name).splitlines(keepends=True) if telling not in line]
    explanation = explain("".join(lines))
    assert (explanation.verdict, explanation.findings[0].code) == (verdict, first)


@pytest.mark.parametrize(("ranks", "said"), [(8, 8), (5000, "500 or more")])
def test_a_cause_on_every_rank_is_said_once(ranks, said):
    (cause,) = explain("".join(f"[rank{n}]: {ERROR_804}" for n in range(ranks))).findings
    assert (quoted_numbers(cause), cause.evidence["occurrences"]) == ([1], said)


def test_ambiguous_text_lists_each_candidate_with_its_fix():
    first, second = explain("CUDA error: no kernel image is available for execution").findings
    assert first.evidence["candidates"] == [first.code, second.code]
    assert (first.severity, second.severity) == ("error", "warning")
    assert "Cannot tell" in first.message
    assert first.fix != second.fix


def test_an_unknown_error_is_quoted_and_no_warning_is_blamed():
    explanation = explain(saved_log("healthy") + "ValueError: rank\n")
    first, *others = explanation.findings
    assert (explanation.verdict, first.code) == ("cannot-tell", "cause-unknown")
    assert first.evidence["lines"] == ["20: ValueError: rank"]
    assert {finding.severity for finding in others} == {"warning"}


@pytest.mark.parametrize("ending", ["", READY])
def test_a_healthy_log_has_no_error(ending):
    explanation = explain(saved_log("healthy") + ending)
    assert explanation.verdict == "no-failure"
    assert "error" not in {finding.severity for finding in explanation.findings}


def test_a_failure_that_the_server_outlived_is_a_warning():
    finding, _ = explain(ERROR_804 + READY).findings
    assert (finding.code, finding.severity) == ("forward-compat-804", "warning")


def test_after_a_restart_the_later_failure_comes_first():
    log = (
        "OSError: [Errno 98] Address already in use\n"
        + READY
        + "[Errno 28] No space left on device"
    )
    assert codes(log) == ["disk-full", "port-in-use"]


def test_a_failure_that_repeats_past_the_count_and_after_a_start_is_still_one():
    assert explain(ERROR_804 * 2000 + READY + ERROR_804).verdict == "cause"


def test_unrelated_causes_come_in_the_order_of_the_log():
    log = "Python.h: No such file or directory\nDuplicate GPU detected : rank 0 and rank 1\n"
    assert codes(log) == ["python-headers-missing", "duplicate-gpu-ranks"]


def test_a_note_run_into_the_next_lines_does_not_hide_their_error():
    log = 'INFO starting File "a.py", line 1, in <module> ModuleNotFoundError: No module named x'
    assert codes(log)[0] == "package-missing"


def test_a_persons_words_before_an_error_do_not_hide_it():
    log = "More info: I get ModuleNotFoundError: No module named 'x'"
    assert codes(log)[0] == "package-missing"


def test_a_cause_that_explains_the_failure_beats_an_earlier_one_that_does_not():
    log = "ModuleNotFoundError: No module named 'extras'\n" + saved_log("driver-804")
    assert codes(log) == ["forward-compat-804", "package-missing"]


def test_a_symptom_before_a_start_is_still_mentioned():
    assert codes("cudaMalloc failed: out of memory\n" + READY)[0] == "device-out-of-memory"


def test_a_word_or_number_that_only_resembles_a_signal_is_none():
    (finding,) = explain("The dragon was killed\nexitcode : -98").findings
    assert (finding.code, finding.severity) == ("cause-unknown", "warning")


def test_the_fix_uses_the_logs_figure():
    log = "is larger than the maximum number of tokens that can be stored in KV cache (7200)."
    assert "`--max-model-len 7200`" in explain(log).findings[0].fix


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("zmq.error.ZMQError: Address already in use", ["port-in-use"]),
        ("OSError: [Errno 24] Too many open files", ["open-file-limit"]),
        ("HTTPError: 429 Client Error: Too Many Requests", ["hub-unreachable"]),
        (
            'File "/Users/me/a.py", line 1\nAssertionError: Torch not compiled with CUDA enabled',
            ["torch-build-lacks-accelerator", "engine-bug"],
        ),
    ],
)
def test_a_rival_is_offered_only_where_the_log_gives_a_reason(log, expected):
    assert codes(log) == expected
