"""IPython's magics. They parse arguments and call the rest, which is imported on first use to keep loading quick."""

from __future__ import annotations

from typing import Any

from dlmagic.magics.experiments import ExperimentMagics
from dlmagic.magics.running import RunMagics

_GROUPS = (RunMagics, ExperimentMagics)


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext dlmagic`."""
    shell.register_magics(*_GROUPS)


def unload_ipython_extension(shell: Any) -> None:
    """Called by `%unload_ext dlmagic`."""
    manager = shell.magics_manager
    for group in _GROUPS:
        magics = manager.registry.pop(group.__name__, None)
        if magics is None:
            continue
        magics.close()
        for kind, table in magics.magics.items():
            for name in table:
                manager.magics[kind].pop(name, None)
