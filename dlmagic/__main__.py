"""`python -m dlmagic`, which is also how torchrun starts it."""

import sys

from dlmagic.cli import main

if __name__ == "__main__":
    sys.exit(main())
