import io
from functools import cache
from pathlib import Path

import yaml

from accel.doctor.logs.explain import explain_stream
from accel.doctor.logs.matching import sightings
from accel.doctor.logs.reader import LogReader
from accel.doctor.logs.scanner import scan
from accel.doctor.logs.signatures import load_signatures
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


@cache
def cases():
    return yaml.safe_load((HERE / "cases.yaml").read_text())


def seen_in(log):
    patterns = (pattern for signature in signatures() for pattern in signature.patterns)
    return sightings(signatures(), scan(LogReader(io.BytesIO(log.encode()), "log"), patterns))
