"""What users rely on is listed in public_surface.yaml. It may grow, and nothing may leave it.

`python -m tests.test_public_surface` adds what is new to the list.
"""

import ast
import dataclasses
import enum
import inspect
import json
import re
import sys
from functools import cache, cached_property
from pathlib import Path

import pytest
import typer
import yaml

import accel
import accel.spi
import accel.toolkit.binding
from accel.cli.main import build_app
from accel.doctor.logs.signatures import load_signatures
from accel.kernels import graphs, portable, triton
from accel.lowbit import formats
from accel.registry.plugins import load_registry
from accel.spi import hooks
from accel.validation.core import CORE_CHECKS
from accel.validation.rules import load_rules
from tests.validation.machines import host

ROOT = Path(__file__).parents[1]
LIST = Path(__file__).with_name("public_surface.yaml")
REWRITE = "python -m tests.test_public_surface"
HEADING = f"""\
# Accel's public surface. `{REWRITE}` adds to it; `json` is kept by hand.
"""
PUBLIC_MODULES = (
    *(accel, accel.spi, accel.toolkit, accel.toolkit.binding),
    *(graphs, portable, triton, formats),
)
#: Members that other parts of Accel need, and that are promised to no one.
INTERNAL = {
    *(
        f"accel.Accelerator.{name}"
        for name in ("backend", "format", "has_kernel_for", "on", "report")
    ),
    *(f"accel.Place.{name}" for name in ("for_backend", "leader_address")),
    *(f"accel.SamplingParams.{name}" for name in ("changed", "greedy", "with_defaults")),
    "accel.SamplingParams.tokens_outside",
    *(f"accel.SamplingParams.{name}" for name in ("output_format", "variants")),
    *(f"accel.AsyncLLM.{name}" for name in ("prepare", "require_room", "submit")),
    *(f"accel.LLM.{name}" for name in ("chat_format", "embedder")),
    *(f"accel.LowBitLinear.{name}" for name in ("extra_repr", "register_parameter")),
    "accel.AccelConfig.from_dict",
    "accel.Settings.forced_kernels",
    "accel.ToolCall.from_json",
    "accel.spi.Kernel.refusals",
    "accel.kernels.triton.Tunings.matmul_for",
    *(f"accel.toolkit.binding.DeferredWeight.{name}" for name in ("of", "take_columns")),
}
INTERNAL_PARAMETERS = ("self", "registry")
CODE = re.compile(r"[a-z0-9]+(-[a-z0-9]+)+")
#: Verdicts and kernel features, which have a code's shape.
NOT_CODES = {
    "cannot-tell",
    "no-failure",
    "gelu-tanh",
    "soft-cap",
    "squared-relu",
    "clamped-swiglu",
    "two-formats",
    "separate-up",
    "write-only",
    "rotate-only",
    "strided-cache",
}


def signature(function):
    """Without annotations, and with `...` for a default that is no plain value."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.name not in INTERNAL_PARAMETERS and not each.name.startswith("_"):
            values = each.default if isinstance(each.default, tuple) else [each.default]
            is_plain = all(isinstance(value, str | int | float | None) for value in values)
            default = each.default if is_plain or each.default is each.empty else ...
            shown.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def described(name, value):
    """A public name and each of its members, with their parameters."""
    if not inspect.isclass(value):
        yield name, signature(value) if inspect.isfunction(value) else None
        return
    own = [base for base in value.__mro__ if base.__module__.startswith("accel.")]
    members = {key: item for base in reversed(own) for key, item in vars(base).items()}
    is_made = members.keys() & {"__init__", "__new__"} and not issubclass(value, enum.Enum)
    yield name, signature(value) if is_made else None
    fields = [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    for key, member in sorted(members.items()):
        is_hidden = key.startswith("_") and key not in ("__call__", "__enter__", "__aenter__")
        if is_hidden or key in (*fields, *getattr(value, "_fields", ())):
            continue
        is_method = inspect.isroutine(member) and not isinstance(member, cached_property)
        yield f"{name}.{key}", signature(getattr(value, key)) if is_method else None


def python_names():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in PUBLIC_MODULES
        for name in module.__all__
    }
    public |= {f"hook {name}": f for name, f in vars(hooks).items() if name.startswith("accel_")}
    found = dict.fromkeys(public)
    # What both modules export is described once.
    for value, name in {id(value): (value, name) for name, value in public.items()}.values():
        found |= described(name, value)
    return {name: found[name] for name in sorted(found.keys() - INTERNAL)}


def flags():
    root = typer.main.get_command(build_app(["--help"]))
    commands = {"accel": root} | {f"accel {name}": c for name, c in root.commands.items()}
    return {
        name: [p.metavar for p in command.params if p.param_type_name == "argument"]
        + sorted(f for p in command.params for f in p.opts + p.secondary_opts if f[0] == "-")
        for name, command in commands.items()
    }


def codes_in(source):
    """The codes given to `Finding`. Where one is computed, any text of a code's shape counts."""
    nodes = list(ast.walk(ast.parse(source)))
    firsts = [
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and node.args
        if re.fullmatch(r"Finding(\.(error|warning|info))?", ast.unparse(node.func))
    ]
    codes = {first.value for first in firsts if isinstance(first, ast.Constant)}
    if not all(isinstance(first, ast.Constant | ast.Attribute) for first in firsts):
        texts = (node.value for node in nodes if isinstance(node, ast.Constant))
        codes |= {text for text in texts if isinstance(text, str) and CODE.fullmatch(text)}
    return codes


def finding_codes():
    registry = load_registry()
    files = [path for checks in (CORE_CHECKS, *registry.checks) for path in checks.rule_files]
    codes = {rule.code for path in files for rule in load_rules(path).rules}
    codes |= {signature.code for signature in load_signatures(registry)[0]}
    for path in (*ROOT.glob("accel/**/*.py"), *ROOT.glob("plugins/**/*.py")):
        if "Finding" in (source := path.read_text(encoding="utf-8")):
            codes |= codes_in(source)
    return dict.fromkeys(sorted(codes - NOT_CODES))


SECTIONS = {"python": python_names, "flags": flags, "codes": finding_codes}


@cache
def listed():
    return yaml.safe_load(LIST.read_text(encoding="utf-8"))


def parts(value):
    """A command's flags, or a signature's parameters, with a * before each keyword-only one."""
    if not isinstance(value, str):
        return value or []
    found, mark = [], ""
    for text in filter(None, value[1:-1].split(", ")):
        found += [] if text == "*" else [text if text[0] == "*" else mark + text]
        mark = mark or "* " * (text[0] == "*")
    return found


def entries(section):
    return {*section, *(f"{name}: {part}" for name in section for part in parts(section[name]))}


def breaks(old, new):
    """What a user of `old` would miss in `new`."""
    broken = sorted(entries(old) - entries(new))
    for name in sorted(name for name in new if isinstance(old.get(name), str)):
        before, after = parts(old[name]), parts(new[name])
        positional = [part for part in before if part[0] != "*"]
        if set(before) <= set(after) and after[: len(positional)] != positional:
            broken.append(f"{name}: its parameters have moved")
        required = (p for p in after if p not in before and re.fullmatch(r"(\* )?\w+", p))
        broken += [f"{name}: {part} is new and has no default" for part in required]
    return broken


@pytest.mark.parametrize("section", SECTIONS)
def test_nothing_is_taken_away_and_what_is_new_is_listed(section):
    old, new = listed()[section], SECTIONS[section]()
    assert not breaks(old, new), "Users rely on these. Put them back."
    added = sorted(entries(new) - entries(old))
    assert not added, f"If these are to be public for good, run `{REWRITE}`."


@pytest.mark.parametrize(
    ("after", "is_broken"),
    [
        ("(a, b=1, c=2)", False),
        ("(a, b=1, *, c=2, **more)", False),
        ("(a)", True),
        ("(a, b=2)", True),
        ("(a, *, b=1)", True),
        ("(a, c=2, b=1)", True),
        ("(a, b=1, *, c)", True),
    ],
)
def test_which_changes_break_a_caller(after, is_broken):
    assert bool(breaks({"f": "(a, b=1)"}, {"f": after})) == is_broken


def keys_in(value, path=""):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield path + key
            yield from keys_in(inner, f"{path}{key}.")


@pytest.mark.parametrize("command", ["run", "plan", "bench", "conform", "doctor", "explain"])
def test_the_promised_json_keys(cli, tiny_llama, tmp_path, command):
    (tmp_path / "machine").write_text(json.dumps(host().to_json()))
    arguments = {
        "run": [tiny_llama, "hello", "--max-tokens", 1],
        "plan": [tiny_llama],
        "bench": [tiny_llama, "--prompt-tokens", 4, "--output-tokens", 2, "--runs", 1],
        "conform": ["--device", "cpu", "--only", "refusals"],
        "doctor": ["--snapshot", tmp_path / "machine"],
        "explain": [tmp_path / "machine"],
    }
    outcome = cli(command, *arguments[command], "--json")
    assert outcome.status == 0
    assert {"findings", *listed()["json"][command]} <= set(keys_in(outcome.json))


def test_every_command_fails_with_one_json_object(cli):
    for command in listed()["flags"]:
        outcome = cli(*command.split()[1:], "--no-such-flag", "--json")
        assert set(listed()["json"]["all"]) <= set(keys_in(outcome.json))


def rewrite(force):
    old, new = listed(), {section: collect() for section, collect in SECTIONS.items()}
    broken = [line for name in new for line in breaks(old[name], new[name])]
    if broken and not force:
        sys.exit("\n  ".join(["These would break users. --force accepts that.", *broken]))

    class Dumper(yaml.SafeDumper):
        """Writes one name a line, with its list beside it."""

    Dumper.add_representer(
        type(None), lambda d, _: d.represent_scalar("tag:yaml.org,2002:null", "")
    )
    Dumper.add_representer(
        list, lambda d, v: d.represent_sequence("tag:yaml.org,2002:seq", v, True)
    )
    text = yaml.dump({"json": old["json"], **new}, Dumper=Dumper, sort_keys=False, width=90)
    LIST.write_text(HEADING + text, encoding="utf-8")


if __name__ == "__main__":
    rewrite(force="--force" in sys.argv)
