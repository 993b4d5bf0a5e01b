"""/tokenize and /detokenize, as vLLM has them."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import Field

from accel.serve.bodies import Body, Items, invalid
from accel.serve.dialects.chat import ChatFields
from accel.text.tokenizer import Tokenizer


class TokenizeBody(Body):
    prompt_param: ClassVar = "prompt"

    prompt: str
    add_special_tokens: bool = True
    return_token_strs: bool = False


class TokenizeChatBody(ChatFields, Body):
    prompt_param: ClassVar = "messages"
    neutral: ClassVar = {"add_special_tokens": (False,)}

    return_token_strs: bool = False


class DetokenizeBody(Body):
    prompt_param: ClassVar = "tokens"

    tokens: Items[Annotated[int, Field(ge=0, lt=2**32)]]

    def text(self, tokenizer: Tokenizer, most: int) -> str:
        if len(self.tokens) > most:
            raise invalid("tokens", f"there can be at most {most}")
        for token_id in set(self.tokens):
            if tokenizer.token_name(token_id) is None:
                raise invalid("tokens", f"the vocabulary has no token {token_id}")
        return tokenizer.decode(self.tokens, skip_special_tokens=False)
