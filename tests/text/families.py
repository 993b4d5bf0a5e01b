"""For each family's format of calls, a small chat template of our own, and its tags.

They are written apart from accel/text/reply_formats.yaml, after what the real templates render.
"""

from typing import NamedTuple

from accel.settings import Settings
from accel.text.chat import ChatFormat
from accel.text.grammar import GrammarCompiler
from accel.text.tokenizer import Tokenizer
from tests.tiny import byte_tokenizer

THINK = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
PAIRS = "{% for k, v in c.function.arguments | items %}"
VALUE = "{{ v if v is string else v | tojson }}"
NAME, ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
NEWLINE = "{{ '\\n' }}"
GEMMA = (
    "{% macro value(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ value(x) }}{{ '' if loop.last else ',' }}"
    "{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ value(x) }}{{ '' if loop.last else ',' }}"
    "{% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)


class Family(NamedTuple):
    tags: str
    call: str
    between: str = ""
    opening: str = ""
    closing: str = ""
    reasoning: str = THINK
    content: str = "{{ m.content }}"
    macros: str = ""

    @property
    def template(self):
        calls = (
            f"{{% if m.tool_calls %}}{self.opening}{{% for c in m.tool_calls %}}"
            f"{{% if not loop.first %}}{self.between}{{% endif %}}{self.call}{{% endfor %}}"
            f"{self.closing}{{% endif %}}"
        )
        return (
            f"{self.macros}{{% if tools %}}<|start|>system\n{{{{ tools | tojson }}}}<|end|>"
            "{% endif %}{% for m in messages %}<|start|>{{ m.role }}"
            f"{NEWLINE}{self.reasoning}{self.content}{calls}<|end|>{{% endfor %}}"
            f"{{% if add_generation_prompt %}}<|start|>assistant{NEWLINE}{{% endif %}}"
        )


QWEN_TAGS = "<think> </think> <tool_call> </tool_call>"
GLM_TAGS = f"{QWEN_TAGS} <arg_key> </arg_key> <arg_value> </arg_value>"
MISTRAL_TAGS = "[TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]"
BAR = "\uff5c"


def deepseek(words):
    return f"<{BAR}{words.replace(' ', '▁')}{BAR}>"


def dsml(section, space=""):
    tag = f"{BAR}DSML{BAR}{space}"
    flag = "{{ (v is string) | tojson }}"
    return Family(
        f"<think> </think> {BAR}DSML{BAR}",
        f'<{tag}invoke name="{NAME}">\n{PAIRS}<{tag}parameter name="{{{{ k }}}}" string="{flag}">'
        f"{VALUE}</{tag}parameter>\n{{% endfor %}}</{tag}invoke>\n",
        opening=f"<{tag}{section}>\n",
        closing=f"</{tag}{section}>",
    )


def mistral_list(opening):
    call = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}, "id": "{{{{ c.id }}}}"}}'
    return Family(MISTRAL_TAGS, call, ", ", opening, "]", reasoning="", content="")


BEGIN, SEPARATOR, END = map(deepseek, ["tool call begin", "tool sep", "tool call end"])
SECTION = {"opening": deepseek("tool calls begin"), "closing": deepseek("tool calls end")}
DEEPSEEK_TAGS = " ".join(["<think> </think>", BEGIN, SEPARATOR, END, *SECTION.values()])
AS_TEXT = "{{ '' + c.function.arguments }}"
FAMILIES = {
    "hermes": Family(
        QWEN_TAGS,
        f'<tool_call>\n{{"name": "{NAME}", "arguments": {ARGUMENTS}}}\n</tool_call>',
        NEWLINE,
    ),
    "qwen3_xml": Family(
        QWEN_TAGS,
        f"<tool_call>\n<function={NAME}>\n{PAIRS}<parameter={{{{ k }}}}>\n"
        "{{ v | tojson if v is mapping or v is sequence and v is not string else v }}"
        "\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        NEWLINE,
    ),
    "gemma4": Family(
        '<|tool_call> <tool_call|> <|"|> <|channel> <channel|>',
        f"<|tool_call>call:{NAME}{{{{ value(c.function.arguments) }}}}<tool_call|>",
        reasoning="{% if m.reasoning %}<|channel>thought\n{{ m.reasoning }}\n<channel|>{% endif %}",
        macros=GEMMA,
    ),
    "harmony": Family(
        "<|channel|> <|message|> <|constrain|> <|stop|>",
        f"<|channel|>commentary to=functions.{NAME} <|constrain|>json<|message|>{ARGUMENTS}",
        reasoning="{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}"
        "<|end|><|start|>assistant{% endif %}",
        content="{% if m.content %}<|channel|>final<|message|>{{ m.content }}{% endif %}",
    ),
    "glm45": Family(
        GLM_TAGS,
        f"<tool_call>{NAME}\n{PAIRS}<arg_key>{{{{ k }}}}</arg_key>\n"
        f"<arg_value>{VALUE}</arg_value>\n{{% endfor %}}</tool_call>",
        NEWLINE,
    ),
    "glm47": Family(
        GLM_TAGS,
        f"<tool_call>{NAME}{PAIRS}<arg_key>{{{{ k }}}}</arg_key><arg_value>{VALUE}</arg_value>"
        "{% endfor %}</tool_call>",
    ),
    "mistral": Family(
        MISTRAL_TAGS,
        f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}",
        reasoning="{% if m.reasoning %}[THINK]{{ m.reasoning }}[/THINK]{% endif %}",
    ),
    "mistral_v11": Family(
        MISTRAL_TAGS, f"[TOOL_CALLS]{NAME}[CALL_ID]{{{{ c.id }}}}[ARGS]{ARGUMENTS}", reasoning=""
    ),
    "mistral_nemo": mistral_list("[TOOL_CALLS]["),
    "mistral_v3": mistral_list("[TOOL_CALLS] ["),
    "deepseek_v3": Family(
        DEEPSEEK_TAGS,
        f"{BEGIN}function{SEPARATOR}{NAME}\n```json\n{AS_TEXT}\n```{END}",
        NEWLINE,
        **SECTION,
    ),
    "deepseek_v31": Family(DEEPSEEK_TAGS, f"{BEGIN}{NAME}{SEPARATOR}{AS_TEXT}{END}", **SECTION),
    "deepseek_v32": dsml("function_calls"),
    "deepseek_v4": dsml("tool_calls"),
    "deepseek_v41": dsml("calls", " "),
    "llama3_json": Family(
        "<|python_tag|>", f'{{"name": "{NAME}", "parameters": {ARGUMENTS}}}', reasoning=""
    ),
}


class Model:
    """All of a model that chats but its weights. Its vocabulary is the bytes and its tags."""

    def __init__(self, template, tags, ends=("<|end|>",), **settings):
        backend = byte_tokenizer()
        backend.add_tokens(list(tags))
        backend.add_special_tokens(list(ends))
        self.tokenizer = Tokenizer(backend, {"eos_token": ends[0], "bos_token": ""}, template)
        self.ends = [backend.token_to_id(end) for end in ends]
        self.format = ChatFormat(self.tokenizer, Settings(**settings))
        self.grammars = GrammarCompiler(self.tokenizer, self.tokenizer.size, self.ends)

    @classmethod
    def of(cls, name, with_tags=True):
        family = FAMILIES[name]
        if name == "harmony":  # whose <|end|> closes only the reasoning
            template = family.template.replace("<|end|>{% endfor %}", "<|stop|>{% endfor %}")
            return cls(template, family.tags.split(), ends=["<|stop|>"])
        return cls(family.template, family.tags.split() if with_tags else [])
