# How each family writes its reasoning and its tool calls. The fields are those of the classes in
# reply_formats.py. Both the grammar and the parser are made from these, so they cannot disagree.
# The first entry that suits a chat template is taken.

reasoning:
  think:
    aliases: [qwen3, deepseek_r1, deepseek_v3, glm45, glm47, olmo3, nemotron_v3]
    opening: <think>
    closing: </think>
  mistral:
    opening: "[THINK]"
    closing: "[/THINK]"
  gemma4:
    opening: "<|channel>thought\n"
    closing: <channel|>
  harmony:
    aliases: [openai_gptoss]
    opening: <|channel|>analysis<|message|>
    closing: <|end|><|start|>assistant
    answer_opening: <|channel|>final<|message|>
    preamble_opening: <|channel|>commentary<|message|>
    efforts: {none: low, minimal: low, xhigh: high, max: high}

calls:
  hermes:
    aliases: [qwen, qwen25]
    forms: ["<tool_call>\n{\"name\": \"{name}\", \"arguments\": {arguments}}\n</tool_call>"]
    between: "\n"
  qwen3_xml:
    aliases: [qwen3_coder]
    forms: ["<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>"]
    parameter: "<parameter={key}>\n{value}\n</parameter>\n"
    between: "\n"
  gemma4:
    forms: ["<|tool_call>call:{name}{arguments}<tool_call|>"]
    quote: <|"|>
    text_ends_turn: true
    ends: [<|tool_response>]
  harmony:
    aliases: [openai]
    # The model writes the first, and its template the last.
    forms:
      - <|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}
      - " to=functions.{name}<|channel|>commentary json<|message|>{arguments}"
    parallel: false
    ends: [<|call|>]
  glm45:
    forms: ["<tool_call>{name}\n{arguments}</tool_call>"]
    parameter: "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n"
    between: "\n"
    ends: [<|observation|>]
  glm47:
    aliases: [glm45]
    forms: ["<tool_call>{name}{arguments}</tool_call>"]
    parameter: <arg_key>{key}</arg_key><arg_value>{value}</arg_value>
    ends: [<|observation|>]
  mistral:
    forms: ["[TOOL_CALLS]{name}[ARGS]{arguments}"]
    short_ids: true
  mistral_v11:
    aliases: [mistral]
    forms: ["[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{arguments}"]
    short_ids: true
  mistral_nemo: &mistral_list
    aliases: [mistral]
    opening: "[TOOL_CALLS]["
    forms: ['{"name": "{name}", "arguments": {arguments}, "id": "{id}"}']
    between: ", "
    closing: "]"
    short_ids: true
  mistral_v3:
    <<: *mistral_list
    opening: "[TOOL_CALLS] ["
  deepseek_v3:
    opening: <｜tool▁calls▁begin｜>
    forms:
      - "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>"
    between: "\n"
    closing: <｜tool▁calls▁end｜>
  deepseek_v31:
    opening: <｜tool▁calls▁begin｜>
    forms: ["<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>"]
    closing: <｜tool▁calls▁end｜>
  deepseek_v32: &dsml
    opening: "<｜DSML｜function_calls>\n"
    forms: ["<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>\n"]
    parameter: "<｜DSML｜parameter name=\"{key}\" string=\"{is_text}\">{value}</｜DSML｜parameter>\n"
    closing: </｜DSML｜function_calls>
  deepseek_v4:
    <<: *dsml
    opening: "<｜DSML｜tool_calls>\n"
    closing: </｜DSML｜tool_calls>
  deepseek_v41:
    opening: "<｜DSML｜ calls>\n"
    forms: ["<｜DSML｜ invoke name=\"{name}\">\n{arguments}</｜DSML｜ invoke>\n"]
    parameter: "<｜DSML｜ parameter name=\"{key}\" string=\"{is_text}\">{value}</｜DSML｜ parameter>\n"
    closing: </｜DSML｜ calls>
  llama3_json:
    aliases: [llama4_json]
    forms:
      - '{"name": "{name}", "parameters": {arguments}}'
      - '{"type": "function", "name": "{name}", "parameters": {arguments}}'
      - '<|python_tag|>{"name": "{name}", "parameters": {arguments}}'
      - '<|python_tag|>{"type": "function", "name": "{name}", "parameters": {arguments}}'
    alone: true
    parallel: false
    ends: [<|eom_id|>]
