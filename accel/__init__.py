"""One LLM engine on any accelerator. Importing it does not import torch."""
