"""What dlmagic knows of particular libraries: one file for each, found by listing this folder.

The rest of dlmagic works with no adapter. An adapter adds what only knowledge of the library can tell.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence

from dlmagic.adapters.base import Adapter

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

ALL = [cls() for cls in Adapter.__subclasses__()]
_GENERAL = Adapter()


def for_classes(classes: Sequence[type]) -> Adapter:
    """The adapter that lists one of these classes, or else one that knows nothing."""
    for adapter in ALL:
        for module, _, name in (path.rpartition(".") for path in adapter.classes):
            if getattr(sys.modules.get(module), name, None) in classes:
                return adapter
    return _GENERAL
