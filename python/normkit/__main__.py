"""Runs the command line as `python -m normkit`."""

import sys

from normkit._cli import main

if __name__ == "__main__":
    sys.exit(main())
