"""What a dataset holds that helps to show its samples: a normalisation to undo, and a way from token ids to text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dlmagic.introspect import arrays, code, objects
from dlmagic.introspect.walk import Node, Walk

Decode = Callable[[list[int]], str]
_VOCABULARY = re.compile(r"vocab|itos|stoi|(word|tok|token|char)s?_?(2|to)_?i|(2|to)_?(word|tok|char)")
_LARGEST_VOCABULARY = 100_000


class Aids:
    def __init__(self, walk: Walk, in_experiment: bool = False) -> None:
        """Only `in_experiment` may drawing call the user's code, or read a file again."""
        self.may_read = in_experiment
        self.decode: Decode | None = None
        self.decoder = ""  # its name
        self._normalisations: list[tuple[Any, Any]] = []
        by_holder: dict[tuple[int, str], Any] = {}
        for node in walk.nodes:
            if statistic := re.search(r"(?i)(?:^|_)(mean|std)s?$", node.name):
                if node.parent and node.parent.name != node.name and (values := _statistic(node.value)) is not None:
                    by_holder[id(node.parent), statistic[1].lower()] = values
            elif not self.decode and (decode := self._decoding(node)):
                self.decode, self.decoder = decode, node.name
        for (holder, name), mean in by_holder.items():
            if name == "mean" and (holder, "std") in by_holder:
                self._normalisations.append((mean, by_holder[holder, "std"]))

    def add_only_tokenizer(self, variables: dict[str, Any]) -> None:
        """For a dataset that was tokenised beforehand. Of several, none is known to be the right one."""
        distinct = {id(value): Node(value, name, name, None, "", True) for name, value in variables.items()}
        found = [(decode, node.name) for node in distinct.values() if (decode := self._decoding(node))]
        found = [each for each in found if not objects.container_base(type(variables[each[1]]))] or found
        if len(found) == 1 and not self.decode:
            self.decode, self.decoder = found[0]

    def undo_normalisation(self, pixels: Any) -> tuple[Any, str] | None:
        """The pixels from 0 to 1, and how they got there, if a normalisation takes them back into an image's range."""
        for mean, std in self._normalisations:
            if {len(mean), len(std)} <= {1, pixels.shape[2]}:
                undone, shifted = ((pixels * each + mean) / (255 if mean.max() > 1 else 1) for each in (std, 1))
                is_halfway = _is_image(shifted) and (not _is_image(undone) or np.ptp(undone) < 0.35 < np.ptp(shifted))
                if is_halfway or _is_image(undone):
                    return (shifted, "mean added back") if is_halfway else (undone, "normalisation undone")
        return None

    def _decoding(self, node: Node) -> Decode | None:
        value, cls = node.value, type(node.value)
        if cls in objects.SCALARS:
            return None
        if objects.container_base(cls):
            return _by_vocabulary(value) if _VOCABULARY.search(node.name.lower()) else None
        is_tokenizer = self.may_read and code.lookup(cls, "decode") and not code.lookup(cls, "forward")
        is_tokenizer = is_tokenizer and re.search(r"(?i)tok|vocab|piece|bpe|^enc", f"{cls.__name__} {node.name}")
        decode = code.adapter_for(cls).token_decoder(value) or (value.decode if is_tokenizer else None)

        def safely(ids: list[int]) -> str:
            try:
                return text if decode and type(text := decode(ids)) is str else ""
            except Exception:  # these are not its ids
                return ""

        return safely if decode else None


def _is_image(pixels: Any) -> bool:
    return bool(np.mean(abs(pixels - 0.5) <= 0.52) > 0.98)


def _statistic(value: Any) -> Any:
    if arrays.is_array(value):
        array = arrays.numbers(value)
        is_fit = array is not None and 0 < array.size <= 4 and array.dtype.kind in "iuf"
        return array.astype(np.float32).reshape(-1) if is_fit else None
    items = value if type(value) in (list, tuple) else [value]
    return np.array(items, np.float32) if 0 < len(items) <= 4 and {*map(type, items)} <= {int, float} else None


def _by_vocabulary(vocabulary: Any) -> Decode | None:
    """From a list of words, or a dict between words and numbers in either direction."""
    if not 2 < objects.size(vocabulary) <= _LARGEST_VOCABULARY:
        return None
    if {*map(type, objects.items(vocabulary, 1)[0])} != {int, str} or objects.is_a(
        vocabulary, "collections", "Counter"
    ):
        return None
    words: dict[Any, Any] = {}

    def decode(ids: list[int]) -> str:
        if not words:
            pairs = objects.items(vocabulary, _LARGEST_VOCABULARY)
            words.update(pair if type(pair[0]) is int else pair[::-1] for pair in pairs if int in map(type, pair))
        found = [word if type(word := words.get(each)) is str else f"<{each}>" for each in ids]
        is_known = sum(each in words for each in ids) >= len(ids) / 2 and len(words) > objects.size(vocabulary) / 2
        return ("" if " " in words.values() else " ").join(found) if is_known else ""

    return decode
