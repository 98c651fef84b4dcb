"""`structpred predict`."""

import gzip
import sys
from typing import Any

from structpred.cli.file_layout import FileLayout, check_destination
from structpred.io import files
from structpred.tasks.tagger import Tagger


def run(flags: Any) -> None:
    """Writes the input with the predictions."""
    to_file = flags.output not in (None, "-")
    if to_file:
        check_destination(flags, "output", "model", "input")
    tagger = Tagger.load(flags.model)
    layout = FileLayout.remembered(tagger, flags.model)
    corpus = layout.read(flags.input, flags, labelled=False)
    layout.refuse_labels_as_input(corpus, set(map(str, tagger.labels)))
    labels = [str(label) for tags in tagger.predict(layout.inputs(corpus)) for label in tags]
    try:
        output = corpus.with_labels(labels, layout.label_column).encode(flags.encoding)
    except UnicodeEncodeError:
        raise ValueError(f"the model's labels cannot be written in {flags.encoding}") from None
    if to_file:
        compress = flags.output.endswith(".gz")
        files.write_atomically(flags.output, gzip.compress(output) if compress else output)
    else:
        sys.stdout.buffer.write(output)
