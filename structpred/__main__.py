"""`python -m structpred` is the `structpred` command."""

import sys

from structpred.cli.main import as_process

sys.exit(as_process())
