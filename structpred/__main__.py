"""`python -m structpred` is the `structpred` command."""

import sys

from structpred.cli.main import main

sys.exit(main())
