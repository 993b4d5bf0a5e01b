"""The examples that run on the host, installed beside the wheel."""

import os

import pytest

from tests.install.environment import MODEL, QUESTION, ROOT, codes

pytestmark = pytest.mark.wheel

EXAMPLES = ("accel-numpy", "accel-cpu-extras")


@pytest.fixture(scope="module")
def examples(installed):
    with installed.removing(*EXAMPLES):
        installed.install(*(ROOT / "examples" / name for name in EXAMPLES))
        yield installed


def test_the_backend_is_under_50_lines():
    assert len((ROOT / "examples/accel-numpy/accel_numpy.py").read_text().splitlines()) < 50


def test_they_show_up_and_do_not_take_over(examples):
    shown = examples.run("accel", "devices")
    assert "numpy:0  NumPy\n" in shown
    assert "plugin cpu-extras" in shown and "norm kernel torch-rms for cpu" in shown


def test_the_backend_runs_a_model(examples):
    launch = "run", MODEL, *QUESTION, "--low-bit", "sym_int4"
    answer = examples.accel(*launch, "--device", "numpy")
    expected = examples.accel(*launch, "--device", "cpu", "--kernel", "linear=reference")
    assert answer["token_ids"] == expected["token_ids"]
    # The head is in 8 bits, which the kernel refuses.
    assert answer["kernels"]["linear"] == "reference+int4"


def test_the_backend_conforms_without_pytest_or_a_network(examples):
    examples.run("python", "-c", "import pytest", status=1)
    report = examples.accel("conform", "--device", "numpy", HF_HUB_OFFLINE="1")
    passed = {check["name"] for check in report["checks"] if check["status"] == "passed"}
    assert report["failed"] == 0
    assert {f"{section}/linear/int4/float32/sym_int4" for section in ("kernels", "sizes")} < passed
    assert "model/llama/sym_int4" in passed


def test_the_added_kernel_runs_a_model(examples):
    flags = "--device", "cpu", "--kernel", "norm=torch-rms"
    answer = examples.accel("run", MODEL, *QUESTION, *flags)
    assert "Paris" in answer["text"]
    assert (answer["kernels"]["norm"], answer["kernels"]["linear"]) == ("torch-rms", "native")


def test_the_added_kernel_and_rule_conform(examples):
    only = "--only", "torch-rms", "--only", "discovery", "--only", "reasons"
    report = examples.accel("conform", "--device", "cpu", *only)
    statuses = {cell["variant"]: cell["status"] for cell in report["matrix"]}
    assert statuses == {"plain": "passed", "layer-norm": "skipped", "grouped": "skipped"}
    assert (report["passed"], report["failed"]) == (7, 0)


def test_the_added_rule_fires_unless_its_plugin_is_disabled(examples):
    def fires(threads, *flags):
        diagnosis = examples.accel("doctor", "--device", "cpu", *flags, OMP_NUM_THREADS=threads)
        return "omp-threads-exceed-cpus" in codes(diagnosis)

    too_many = str(os.cpu_count() + 1)
    assert fires(too_many)
    assert not fires(str(os.cpu_count()))
    assert not fires(too_many, "--disable-plugin", "cpu-extras")
