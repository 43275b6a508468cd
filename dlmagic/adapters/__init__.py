"""What dlmagic knows of particular libraries: one file for each, found by listing this folder.

The rest of dlmagic works with no adapter. An adapter adds what only knowledge of the library can tell.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from types import ModuleType

from dlmagic.adapters.base import Adapter

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

ALL = [cls() for cls in Adapter.__subclasses__()]
_GENERAL = Adapter()


def for_classes(classes: Sequence[type]) -> Adapter:
    """The adapter that lists one of these classes, or else one that knows nothing."""
    return next((each for each in ALL if any(_loaded(path) in classes for path in each.classes)), _GENERAL)


def _loaded(path: str) -> object:
    """The class, if its module has been imported. getattr() would make a lazy module import itself."""
    module, _, name = path.rpartition(".")
    found = sys.modules.get(module)
    return object.__getattribute__(found, "__dict__").get(name) if issubclass(type(found), ModuleType) else None
