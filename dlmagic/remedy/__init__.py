"""From a finding to its cure: experiments that run on top of the launches, and export."""


class Refusal(Exception):
    """A command cannot do what was asked. The message is one line, and says what to do instead."""
