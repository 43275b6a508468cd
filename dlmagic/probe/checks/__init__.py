"""The checks around each fetch: one file for each, found by listing this folder.

A check gathers facts, and leaves judging them to the rules. To add one, subclass `EpochCheck` or `LoaderCheck`.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
