"""The subcommands and their flags. Imports nothing heavy, so that `--help` is immediate."""

import functools
from typing import Any, NamedTuple

from absl import flags


class Command(NamedTuple):
    """What `--help` says of a subcommand, and the flags that it must and may have."""

    summary: str
    required: tuple[str, ...]
    optional: tuple[str, ...]


_READING = ("format", "encoding")
COMMANDS = {
    "train": Command(
        "Train a tagger, a segmenter or a parser, and save it.",
        ("train", "model"),
        (
            *("dev", "task", *_READING, "label_column", "unknown_label", "template", "pairs"),
            *("min_count", "objective", "l1", "l2", "max_iterations", "patience", "constrain"),
            *("tolerance", "order", "projective", "max_length", "max_labels", "json"),
        ),
    ),
    "predict": Command(
        "Write the input with the predicted labels or trees.",
        ("model", "input"),
        ("output", *_READING),
    ),
    "evaluate": Command(
        "Score a model on labelled input; without a model, score the last column against the one "
        "before it.",
        ("input",),
        ("model", *_READING, "unknown_label", "json"),
    ),
    "inspect": Command("Describe a model and show its strongest weights.", ("model",), ("top",)),
    "demo": Command("Compare an HMM, a MEMM, pseudolikelihood and a CRF on Python source.", (), ()),
}

OBJECTIVES = ("crf", "memm", "pseudolikelihood", "softmax_margin", "perceptron", "hinge", "hmm")


def _choice(*values: str) -> Any:
    return lambda name, default, text, **kwargs: flags.DEFINE_enum(
        name, default, values, text, **kwargs
    )


_text, _switch = flags.DEFINE_string, flags.DEFINE_bool
_penalty = functools.partial(flags.DEFINE_float, lower_bound=0)
_count = functools.partial(flags.DEFINE_integer, lower_bound=1)

_FLAGS: dict[str, tuple[Any, Any, str]] = {
    "train": (_text, None, "Labelled sequences; - is standard input."),
    "input": (_text, None, "Sequences; - is standard input."),
    "model": (_text, None, "The model file."),
    "output": (_text, None, "Where to write; by default standard output."),
    "dev": (_text, None, "Held-out data: stop early and keep the weights that score best on it."),
    "task": (
        _choice("tag", "segment", "dependency", "constituency"),
        "tag",
        "What to predict: tag (a label for each token), segment (whole chunks, from BIO tags), "
        "dependency (CoNLL-U) or constituency (Penn brackets).",
    ),
    "format": (
        _choice("columns", "conllu", "brackets"),
        None,
        "By default a parser's own, conllu for a .conllu file, the model's, or else columns.",
    ),
    "encoding": (_text, "utf-8", "Of the data, the template and the output."),
    "label_column": (
        _text,
        None,
        "From 0, or from the end if negative, or a CoNLL-U field name. By default the last "
        "column, or upos.",
    ),
    "unknown_label": (
        _text,
        None,
        "A label that means 'not annotated': crf and memm sum over it, and it is not scored.",
    ),
    "template": (_text, None, "A CRF++ feature template; by default built-in features for text."),
    "pairs": (_choice("observed", "all"), "observed", "The labels an attribute has weights for."),
    "min_count": (_count, 1, "Drop attributes that occur less often."),
    "order": (
        functools.partial(_count, upper_bound=2),
        1,
        "2 also scores a label with the two before it; time grows with the cube of the labels.",
    ),
    "objective": (_choice(*OBJECTIVES), "crf", "What training minimises."),
    "l1": (_penalty, 0.0, "Adds l1 * sum|w| to the summed loss."),
    "l2": (_penalty, None, "Adds l2 * sum(w^2). By default 1, but 0 for perceptron and hmm."),
    "max_iterations": (_count, None, "By default 1000, or 20 epochs for perceptron and hinge."),
    "tolerance": (
        _penalty,
        None,
        "For segment and the parsers: stop when 10 iterations gain less than this share of the "
        "objective. By default 0.001.",
    ),
    "patience": (_count, 20, "With --dev, stop after this many iterations without a better score."),
    "constrain": (_switch, True, "If the training labels obey BIO or IOBES, predictions do too."),
    "projective": (
        _switch,
        None,
        "For dependency: forbid crossing arcs, or with --noprojective allow them. By default they "
        "are forbidden if nine tenths of the training trees have none.",
    ),
    "max_length": (
        _count,
        None,
        "For segment: the longest one. By default that of the longest training chunk, up to 10.",
    ),
    "max_labels": (_count, None, "Accept up to this many labels, even if they look like words."),
    "json": (_switch, False, "Print the result as one JSON object."),
    "top": (_count, 20, "How many weights to show in each list."),
}

_ONLY_FOR = {
    "label_column": ("tag", "segment"),
    "template": ("tag", "segment"),
    "unknown_label": ("tag",),
    "order": ("tag",),
    "constrain": ("tag",),
    "projective": ("dependency",),
    "max_length": ("segment",),
    "tolerance": ("segment", "dependency", "constituency"),
}


class UsageError(Exception):
    """The command line is wrong."""


def overview() -> str:
    """The help for the command as a whole."""
    rows = (f"  {name:10}{c.summary.split(';')[0].rstrip('.')}" for name, c in COMMANDS.items())
    header = "usage: structpred COMMAND [--flag=value ...]"
    return "\n".join([header, "", *rows, "", "`structpred COMMAND --help` lists its flags."])


def _defined(command: str) -> flags.FlagValues:
    values = flags.FlagValues()
    for name in (*COMMANDS[command].required, *COMMANDS[command].optional):
        define, default, text = _FLAGS[name]
        define(name, default, text, flag_values=values, module_name=command)
    return values


def usage(command: str) -> str:
    """The help for one subcommand."""
    summary, required, optional = COMMANDS[command]
    values = _defined(command)
    lines = [" ".join(["usage: structpred", command, *(f"--{name}=FILE" for name in required)])]
    lines += ["", flags.text_wrap(summary, 100), ""]
    for name in (*required, *optional):
        default = "" if values[name].default in (None, False) else f" [{values[name].default}]"
        shown = f"--[no]{name}" if values[name].default is True else f"--{name}"
        lines.append(flags.text_wrap(values[name].help + default, 100, " " * 20, f"  {shown:18}"))
    return "\n".join(lines).rstrip()


def parse(command: str, arguments: list[str]) -> flags.FlagValues:
    """The values of a subcommand's flags."""
    values = _defined(command)
    try:
        _, *extra = values([command, *arguments])
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if extra:
        raise UsageError(f"unexpected argument {extra[0]!r}; flags look like --name=value")
    for name in values:
        if values[name].value == "" or (
            name in COMMANDS[command].required and not values[name].value
        ):
            raise UsageError(f"--{name} needs a value")
        tasks = _ONLY_FOR.get(name) if command == "train" and values[name].present else None
        if tasks and values.task not in tasks:
            raise UsageError(f"--{name} is only for --task={' or '.join(tasks)}")
    return values
