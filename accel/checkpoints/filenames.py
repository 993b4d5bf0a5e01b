"""The names of a model's files in transformers' layout."""

CONFIG = "config.json"
SINGLE_WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
#: AutoGPTQ and NVIDIA's ModelOpt may declare their format in these, and not in config.json.
GPTQ_CONFIG = "quantize_config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
#: sentence-transformers' list of what follows the model.
SENTENCE_MODULES = "modules.json"
#: What a converted model takes along.
COMPANIONS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "tiktoken.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
