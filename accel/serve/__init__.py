"""The OpenAI HTTP API, over `accel.AsyncLLM`."""
