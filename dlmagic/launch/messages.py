"""Jupyter messages from a cell's subprocess."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from dlmagic.launch import child
from dlmagic.probe.channel import Channel


def send_through(link: Channel, kernel: Any, number: int | None) -> None:
    """The kernel's sockets do not work here. Displays, results and widgets all go through Session.send."""
    session = kernel.session

    def send(stream: Any, message: Any, content: Any = None, *args: Any, **kwargs: Any) -> None:
        metadata, buffers = kwargs.get("metadata"), kwargs.get("buffers")
        if isinstance(message, dict):
            content, metadata, buffers = message["content"], message["metadata"], buffers or message.get("buffers")
            message = message["header"]["msg_type"]
        content = json.loads(session.pack(content or {}))
        if message == "execute_result" and number is not None:
            content["execution_count"] = number
        child.send_message(link, message, content, json.loads(session.pack(metadata or {})), buffers)

    session.send = send
    # For a top-level await: the kernel's own loop is running, in the kernel.
    kernel.shell.loop_runner = asyncio.run
