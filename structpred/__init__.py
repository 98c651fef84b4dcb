"""Structured prediction in JAX: state scores over parts, get inference and training."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from structpred import datasets, features, io, losses, metrics, optim, plot, testing
    from structpred.inference import semirings
    from structpred.io.model_file import load, save
    from structpred.structures import constraints, protocols
    from structpred.structures import graph_builders as graphs
    from structpred.structures.chain import Chain
    from structpred.structures.chain_layout import Packing
    from structpred.structures.checks import ABSENT, UNKNOWN
    from structpred.structures.dependency_tree import DependencyTree
    from structpred.structures.factor_graph import FactorGraph
    from structpred.structures.grammar import Grammar
    from structpred.structures.higher_order_chain import HigherOrderChain
    from structpred.structures.methods import ICM, AnnealedImportance, Gibbs, LoopyBP, MeanField
    from structpred.structures.parts import Parts
    from structpred.structures.semi_markov import SemiMarkov
    from structpred.structures.span_tree import SpanTree
    from structpred.structures.structure import Structure
    from structpred.sweeps.sweep import sweep
    from structpred.sweeps.task_trial import TaskTrial
    from structpred.sweeps.workdir import Workdir
    from structpred.tasks.constituency import ConstituencyParser
    from structpred.tasks.dependency import DependencyParser
    from structpred.tasks.induction import induce
    from structpred.tasks.segmenter import Segmenter
    from structpred.tasks.tagger import Tagger
    from structpred.training import batching
    from structpred.training.data import Batch
    from structpred.training.fit import fit
    from structpred.training.objective import objective
    from structpred.training.result import FitResult, Status

# Loaded on first use, so that the command can answer --help without importing JAX.
_HOMES = {
    "ABSENT": "structures.checks:ABSENT",
    "AnnealedImportance": "structures.methods:AnnealedImportance",
    "Batch": "training.data:Batch",
    "Chain": "structures.chain:Chain",
    "ConstituencyParser": "tasks.constituency:ConstituencyParser",
    "DependencyParser": "tasks.dependency:DependencyParser",
    "DependencyTree": "structures.dependency_tree:DependencyTree",
    "FactorGraph": "structures.factor_graph:FactorGraph",
    "FitResult": "training.result:FitResult",
    "Gibbs": "structures.methods:Gibbs",
    "Grammar": "structures.grammar:Grammar",
    "HigherOrderChain": "structures.higher_order_chain:HigherOrderChain",
    "ICM": "structures.methods:ICM",
    "LoopyBP": "structures.methods:LoopyBP",
    "MeanField": "structures.methods:MeanField",
    "Packing": "structures.chain_layout:Packing",
    "Parts": "structures.parts:Parts",
    "Segmenter": "tasks.segmenter:Segmenter",
    "SemiMarkov": "structures.semi_markov:SemiMarkov",
    "SpanTree": "structures.span_tree:SpanTree",
    "Status": "training.result:Status",
    "Structure": "structures.structure:Structure",
    "Tagger": "tasks.tagger:Tagger",
    "TaskTrial": "sweeps.task_trial:TaskTrial",
    "UNKNOWN": "structures.checks:UNKNOWN",
    "Workdir": "sweeps.workdir:Workdir",
    "batching": "training.batching",
    "constraints": "structures.constraints",
    "datasets": "datasets",
    "features": "features",
    "fit": "training.fit:fit",
    "graphs": "structures.graph_builders",
    "induce": "tasks.induction:induce",
    "io": "io",
    "load": "io.model_file:load",
    "losses": "losses",
    "metrics": "metrics",
    "objective": "training.objective:objective",
    "optim": "optim",
    "plot": "plot",
    "protocols": "structures.protocols",
    "save": "io.model_file:save",
    "semirings": "inference.semirings",
    "sweep": "sweeps.sweep:sweep",
    "testing": "testing",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    path, _, attribute = _HOMES[name].partition(":")
    module = importlib.import_module(f"{__name__}.{path}")
    globals()[name] = getattr(module, attribute) if attribute else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
