"""`python -m npukit`, which is the `npukit` command."""

import sys

from _npukit.cli import main

sys.exit(main())
