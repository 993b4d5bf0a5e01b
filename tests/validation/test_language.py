"""The rule language: what expressions mean, what the schema refuses, and the order of findings."""

import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from accel.registry.plugins import load_registry
from accel.spi import Checks, Probe
from accel.validation.expressions import Expression, Template, in_range
from accel.validation.launch import Launch
from accel.validation.rules import load_rules
from accel.validation.snapshot import SavedFacts, Snapshot

SCOPE = {"card": {"name": "A", "capability": [8, 6], "memory": 2**31}, "none": None}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("card.capability >= [8, 0] and card.name", "A"),
        ("0 < card.capability[1] < 6", False),
        ("size(card.memory // 2 + GiB)", "2.0 GiB"),
        ("card.absent.deeper[3]", None),
        ("none < 1 or none >= 1", False),
        ("none + 1", None),
        ("none in [null, 1] and none not in 'text' and 1 not in none", True),
        ("'x' if matches(split('a,bc'), '^b') else 'y'", "x"),
        ("version('2.8.0+cu128')[1] + int(' 2')", 10),
        ("card.__class__", None),
        ("card.name.upper", None),
    ],
)
def test_expressions(text, value):
    assert Expression(text)(SCOPE) == value


@pytest.mark.parametrize(
    "text", ["open('f')", "card.name.upper()", "lambda: 1", "[x for x in card]", "9 ** 9", "1 +"]
)
def test_anything_beyond_the_language_is_refused_when_it_is_read(text):
    with pytest.raises(ValueError, match=r"calls something|cannot use|not an expression"):
        Expression(text)


@pytest.mark.parametrize(
    ("version", "versions", "inside"),
    [
        ("2021.14.0", ">=2021.14, <2022", True),
        ("2021.9", ">=2021.14", False),
        ("11.1.1", "<=11.1", True),
        ("2", ">=2.0.1", False),
        (None, ">=2021.14", True),
        (None, "<2022", False),
    ],
)
def test_version_ranges(version, versions, inside):
    assert in_range(version, versions) is inside


@settings(max_examples=60)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.just("$(a) `b` '\x1b[2J")
)
def test_a_value_in_a_command_reaches_the_shell_unchanged(value):
    (_, command, _) = Template("Run `printf %s {value}`.")({"value": value}).split("`")
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]) == value.encode()


def rule(code, **more):
    common = {"summary": "s", "source": "s", "stage": "driver", "severity": "error"}
    return {"code": code, **common, "when": "true", "message": code, "fix": "f", **more}


def judge(tmp_path, content, env=None, **facts):
    path = tmp_path / "rules.yaml"
    path.write_text(yaml.safe_dump(content))
    probes = tuple(Probe(name=name, target="unused:unused") for name in ("toy", "absent"))
    checks = Checks(backend="toy", probes=probes, variables=("TOY_*",), rule_files=(path,))
    snapshot = Snapshot(launch=Launch(), env=env or {}, facts=facts)
    return SavedFacts([checks], snapshot).findings("toy")


def test_causes_come_before_symptoms_and_may_hide_them(tmp_path):
    rules = [
        rule("note", severity="warning", stage="hardware"),
        rule("late", stage="collective"),
        rule("symptom", stage="hardware"),
        rule("cause", hides=["symptom"]),
        rule("quiet", when="false", hides=["late"]),
    ]
    assert [f.code for f in judge(tmp_path, {"rules": rules})] == ["cause", "late", "note"]


def test_a_rule_that_cannot_run_is_skipped_and_the_others_still_do(tmp_path):
    rules = [
        rule("first", when="absent.a"),
        rule("second", when="absent.b"),
        rule("mistyped", when="toy.size < 'text'"),
        rule("fine", fix=["Do this.", "Or use {absent.c}."]),
    ]
    found = judge(tmp_path, {"rules": rules}, toy={"size": 1})
    assert [(f.code, f.severity) for f in found] == [
        ("fine", "error"),
        ("check-skipped", "skipped"),
        ("rule-failed", "skipped"),
    ]
    assert found[0].fix == "Do this."


@pytest.mark.parametrize(
    ("rules", "complaint"),
    [
        ([rule("a", wehn="true")], "item 1: unknown key 'wehn'. Did you mean when?"),
        ([{"code": "a"}], "summary is missing"),
        ([rule("Bad_Code")], "lower-case words"),
        ([rule("a", severity="fatal")], "severity: 'fatal'"),
        ([rule("a", versions={"toy": "~2"})], "not a version range"),
        ([rule("a", fix="Run `this")], "backtick"),
        ([rule("a"), rule("a")], "give each a variant"),
        ("text", "expected list"),
    ],
)
def test_a_file_that_breaks_the_schema_is_left_out_and_the_place_named(tmp_path, rules, complaint):
    (finding,) = judge(tmp_path, {"rules": rules})
    assert (finding.code, finding.severity) == ("rule-failed", "skipped")
    assert complaint in finding.message


TABLE = {
    "library": "Toy",
    "source": "s",
    "stage": "settings",
    "prefixes": ["TOY_"],
    "version": "toy.version",
    "values": [
        {"name": "TOY_LAUNCHER", "choices": ["torch", "none"], "versions": "<2"},
        {"name": "TOY_LAUNCHER", "choices": ["torchrun", "none"], "versions": ">=2"},
        {"name": "TOY_SHM", "choices": ["0", "1"]},
        {"name": "TOY_WORKERS", "minimum": 1, "example": "1"},
    ],
}


@pytest.mark.parametrize(
    ("env", "version", "fix"),
    [
        ({"TOY_LAUNCHER": "TORCH", "TOY_WORKERS": "2", "TOY_SOMETHING_ELSE": "1"}, "1.9", None),
        ({"TOY_LAUNCHER": "torch"}, None, "export TOY_LAUNCHER=torchrun"),
        ({"TOY_SHM": "true"}, "2", "export TOY_SHM=1"),
        ({"TOY_WORKERS": "0"}, "2", "export TOY_WORKERS=1"),
        ({"TOY_WORKER": "a b"}, "2", "unset TOY_WORKER; export TOY_WORKERS='a b'"),
    ],
)
def test_tables_of_variables(tmp_path, env, version, fix):
    found = judge(tmp_path, {"variables": [TABLE]}, env, toy={"version": version})
    assert [fix in finding.fix for finding in found] == ([True] if fix else [])


def test_every_installed_rule_reads_only_facts_that_exist():
    facts = SavedFacts(load_registry().checks, Snapshot())
    for path in (path for entry in facts.checks for path in entry.rule_files):
        file = load_rules(path)
        for each in (*file.rules, *file.variables):
            assert each.names <= set(facts), path
