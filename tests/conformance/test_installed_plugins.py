"""Broken plugins, --disable-plugin and --kernel, through entry points and the command line."""

import pytest

from tests.conformance.installing import BACKEND, HEADER, install

SLOW_NORM = """
def objections(problem, device):
    if problem.width != {width}:
        yield "needs a width of {width}"
        yield "and nothing else will do"

@hookimpl
def accel_kernels():
    bind = lazy("accel.kernels.ops.norm:bind_norm")
    yield Kernel(name="slow", op="norm", backend="cpu", bind=bind, objections=objections,
                 priority={priority})
"""
BROKEN = {
    "raises": ("raise OSError('libtoy.so is missing')", "OSError: libtoy.so is missing"),
    "exits": ("import sys\nsys.exit('no card')", "SystemExit: no card"),
    "unparsable": ("def (", "SyntaxError"),
    "clashes": (HEADER + BACKEND.format("cpu"), "backend cpu is already provided by cpu"),
    "newer": (
        HEADER + BACKEND.format("new") + "ACCEL_API_VERSION = 2",
        "is 2, and this Accel has 1",
    ),
}


@pytest.fixture
def run(cli, tiny_llama):
    return lambda *flags: cli("run", tiny_llama, "Hi", "--max-tokens", 2, "--json", *flags)


def test_broken_plugins_become_findings_and_harm_no_other(site, cli, run):
    for name, (source, _) in BROKEN.items():
        install(site, name, source)
    install(site, "zealous", HEADER + BACKEND.format("zealous"))
    listed = cli("devices", "--json").json
    assert {backend["name"] for backend in listed["backends"]} == {"cpu", "cuda", "xpu", "zealous"}
    failed = [each for each in listed["findings"] if each["code"] == "plugin-load-failed"]
    assert {each["evidence"]["plugin"] for each in failed} == BROKEN.keys()
    for finding in failed:
        name = finding["evidence"]["plugin"]
        assert BROKEN[name][1] in finding["message"] and f"accel-{name}" in finding["fix"]
    answer = run("--device", "cpu")
    assert (answer.status, answer.json["kernels"]["linear"]) == (0, "native")
    assert answer.codes.count("plugin-load-failed") == len(BROKEN)


def test_a_plugin_that_prints_does_not_spoil_the_json(site, cli):
    install(site, "chatty", HEADER + "print('Toy runtime 1.0')\n" + BACKEND.format("chatty"))
    listed = cli("devices", "--json")
    assert "chatty" in [plugin["name"] for plugin in listed.json["plugins"]]


def test_a_disabled_plugin_is_never_imported(site, cli, run):
    install(site, "marks", f"open({str(site / 'mark')!r}, 'w').close()")
    off = "--disable-plugin", "marks"
    for outcome in (run(*off), cli("devices", "--json", *off), cli("doctor", "--json", *off)):
        assert outcome.status == 0 and "plugin-load-failed" not in outcome.codes
    assert not (site / "mark").exists()
    cli("devices")
    assert (site / "mark").exists()


def test_disabling_a_plugin_takes_its_kernel_and_its_backend_away(site, run):
    source = HEADER + SLOW_NORM.format(width=128, priority=1) + BACKEND.format("toy")
    install(site, "toy", source)
    assert run("--device", "cpu").json["kernels"]["norm"] == "slow"
    assert run("--device", "cpu", "--disable-plugin", "toy").json["kernels"]["norm"] == "native"
    gone = run("--device", "toy", "--disable-plugin", "toy")
    assert (gone.status, gone.codes) == (2, ["device-unknown"])
    misspelt = run("--disable-plugin", "tyo")
    assert (misspelt.status, misspelt.codes) == (2, ["plugin-unknown"])


def test_a_forced_kernel_beats_a_higher_priority(site, run):
    install(site, "slow", HEADER + SLOW_NORM.format(width=128, priority=-1))
    assert run("--device", "cpu").json["kernels"]["norm"] == "native"
    assert run("--device", "cpu", "--kernel", "norm=slow").json["kernels"]["norm"] == "slow"


def test_a_forced_kernel_that_refuses_fails_with_every_reason(site, run):
    install(site, "slow", HEADER + SLOW_NORM.format(width=7, priority=1))
    refused = run("--device", "cpu", "--kernel", "norm=slow")
    assert (refused.status, refused.codes[0]) == (3, "kernel-unavailable")
    assert "needs a width of 7; and nothing else will do" in refused.err
    misspelt = run("--device", "cpu", "--kernel", "norm=slwo")
    assert misspelt.status == 2 and "Did you mean slow?" in misspelt.err
