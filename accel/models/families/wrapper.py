"""The text model inside a multimodal checkpoint. The towers beside it are left unread."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from accel.models.config import Config
from accel.models.spec import ModelSpec, Names

#: Where the text model's modules stand, and its head. Each version of transformers, and each
#: fine-tuning tool, saves one of these whatever the model was published with.
PLAIN = "model.", "lm_head"
INSIDE_MODEL = "model.language_model.", "lm_head"
BESIDE_TOWERS = "language_model.model.", "language_model.lm_head"


@dataclass(frozen=True)
class Wrapper:
    """Describes a wrapper's config, as `text` does its text model's."""

    text: Callable[[Config], ModelSpec]
    #: As the hub names its tensors.
    place: tuple[str, str]
    #: The outermost modules that serve images or sound.
    towers: tuple[str, ...]
    #: The text model's `tie_word_embeddings` ties the head even where the wrapper's is false.
    either_ties: bool = False

    def __call__(self, config: Config) -> ModelSpec:
        spec = self.text(config.section("text_config") if config.has("text_config") else config)
        tied = config.switch("tie_word_embeddings", spec.tied_embeddings)
        return replace(
            spec,
            names=placed(spec.names, self.place, self.towers),
            stored_dtype=config.stored_dtype(spec.stored_dtype),
            tied_embeddings=tied or (self.either_ties and spec.tied_embeddings),
        )


def placed(names: Names, place: tuple[str, str], towers: tuple[str, ...] = ()) -> Names:
    """Plain names, moved to this place. Tensors that are stored at another are found too."""
    root, head = place

    def moved(name: str) -> str:
        return root + name.removeprefix(PLAIN[0]) if name.startswith(PLAIN[0]) else name

    unread = [f"{outer}{tower}." for tower in towers for outer in ("", PLAIN[0])]
    places = INSIDE_MODEL, BESIDE_TOWERS, PLAIN
    return replace(
        names,
        embedding=moved(names.embedding),
        layers=moved(names.layers),
        final_norm=moved(names.final_norm),
        head=head,
        unused=(*unread, *map(moved, names.unused)),
        spellings=(
            *((tower, tower) for tower in unread),
            *((other, root) for other, _ in places),
            *((other, head) for _, other in places),
        ),
    )
