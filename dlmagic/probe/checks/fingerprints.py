"""Fingerprints that show whether workers, epochs or ranks get the same samples."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dlmagic.introspect import layout
from dlmagic.record.samples import Origin
from dlmagic.record.state import SKETCH_SIZE, Share

_DIGESTED_SAMPLES = 12
_MAX_FIELDS = 4
_FIELD_PRINTS = 32


class Fingerprints:
    def __init__(self, share: Share, wanted: int) -> None:
        self.wanted = wanted  # how many more samples
        self._share = share
        self._readable = True

    def add(self, samples: Sequence[Any]) -> None:
        share = self._share
        for sample in samples[: self.wanted]:
            parts = layout.flatten(sample)
            digests = [layout.digest(part) for _, part in parts]
            whole = layout.combine(digests)
            self._readable &= whole is not None
            share.prints += f"{whole:08x}" if self._readable else ""
            leaves = [(path, digest) for (path, _), digest in zip(parts, digests, strict=True) if path and digest]
            for path, digest in leaves[:_MAX_FIELDS]:
                known = share.field_prints.get(path, "")
                if len(known) < 8 * _FIELD_PRINTS and (known or len(share.field_prints) < _MAX_FIELDS):
                    share.field_prints[path] = f"{known}{digest:08x}"
        self.wanted = max(0, self.wanted - len(samples))

    def sketch(self, keys: Sequence[Any]) -> list[int]:
        """Keep the smallest hashes of indices or digests: two such sketches show how far two sets overlap."""
        numbers = [key & 0xFFFFFFFFFFFF if type(key) is int else zlib.crc32(str(key).encode()) for key in keys]
        mixed = (np.array(numbers, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = ((mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(24)
        known, hashes = self._share.sketch, mixed.tolist()
        if len(known) == SKETCH_SIZE:
            mixed = mixed[mixed < known[-1]]
        if mixed.size:
            self._share.sketch = sorted({*known, *mixed.tolist()})[:SKETCH_SIZE]
        return hashes

    def digest_sketched(self, hashes: list[int], samples: Sequence[Any], locate: Callable[[int], Origin]) -> None:
        """Digest the samples with the smallest hashes. Ranks that read the same indices pick the same ones."""
        share = self._share
        wanted = {str(number) for number in share.sketch[:_DIGESTED_SAMPLES]}
        if not wanted or min(hashes, default=0) > share.sketch[len(wanted) - 1]:
            return
        kept = {key: digests for key, digests in share.witnesses.items() if key in wanted}
        for position, (number, sample) in enumerate(zip(hashes, samples, strict=False)):
            if str(number) in wanted:
                origin = locate(position)
                parts = [("@index", origin.inner_index), ("@file", origin.file or None)]
                parts += layout.flatten(sample)[: 2 * _MAX_FIELDS]
                digests = ((path, None if part is None else layout.digest(part)) for path, part in parts)
                kept[str(number)] = {path: digest for path, digest in digests if digest}
        share.witnesses = kept
