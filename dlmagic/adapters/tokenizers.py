"""Hugging Face's tokenizers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from dlmagic.adapters.base import Adapter


class Tokenizers(Adapter):
    classes = ("tokenizers.Tokenizer", "transformers.tokenization_utils_base.PreTrainedTokenizerBase")

    def token_decoder(self, value: Any) -> Callable[[list[int]], str] | None:
        native = getattr(sys.modules.get("tokenizers"), "Tokenizer", None)
        backend = value if type(value) is native else vars(value).get("_tokenizer")
        return functools.partial(backend.decode, skip_special_tokens=False) if type(backend) is native else None
