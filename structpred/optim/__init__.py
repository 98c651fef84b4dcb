"""Optax transformations for penalised objectives. They know only pytrees."""

from structpred.optim.proximal import orthant_wise, proximal_adam, proximal_sgd
from structpred.optim.quasi_newton import QuasiNewtonState, lbfgs, owlqn

__all__ = ["QuasiNewtonState", "lbfgs", "orthant_wise", "owlqn", "proximal_adam", "proximal_sgd"]
