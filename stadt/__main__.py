"""`python -m stadt` is the `stadt` command."""

import sys

from stadt.cli import main

sys.exit(main())
