"""%dlreplay: repeat a failed fetch as its worker made it."""
