"""OpenAI's and Anthropic's HTTP APIs, over `accel.AsyncLLM`."""
