"""The supervisor's end of every watched process's connection."""

import sys

from dlmagic.launch.peers import Peer

if sys.platform == "win32":
    from dlmagic.launch.pipe_hub import PipeHub as Hub
else:
    from dlmagic.launch.socket_hub import SocketHub as Hub

__all__ = ["Hub", "Peer"]
