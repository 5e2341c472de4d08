import sys

from _npukit.cli import main

sys.exit(main())
