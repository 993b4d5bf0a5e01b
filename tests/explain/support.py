import io
from functools import cache
from pathlib import Path

import yaml

from accel.doctor.logs.explain import explain_stream, read_log
from accel.doctor.logs.reader import LogReader
from accel.doctor.logs.signatures import load_signature_files, load_signatures
from accel.registry.plugins import load_registry

HERE = Path(__file__).parent


def explain(log, registry=None):
    return explain_stream(
        io.BytesIO(log.encode() if isinstance(log, str) else log), "log", registry
    )


def codes(log):
    return [finding.code for finding in explain(log).findings]


def saved_log(name):
    return (HERE / "logs" / f"{name}.txt").read_text()


def quoted_numbers(finding):
    return [int(quote.partition(":")[0]) for quote in finding.evidence["lines"]]


@cache
def signatures():
    loaded, refusals = load_signatures(load_registry())
    assert not refusals
    return loaded


def readings():
    files, _ = load_signature_files(load_registry())
    return [(file, each) for file in files for group in file.readings.values() for each in group]


@cache
def cases():
    return yaml.safe_load((HERE / "cases.yaml").read_text())


def seen_in(log):
    files, _ = load_signature_files(load_registry())
    return read_log(LogReader(io.BytesIO(log.encode()), "log"), files)[2]
