"""What a leaf is worth. These formulas take numbers or vectors; G and H are sums of gradients and hessians."""

from typing import Any

from hgb.runtime.kernel import helper
from hgb.runtime.ops import maximum, minimum
from hgb.runtime.struct import Struct


class Rules(Struct):
    reg_lambda: float
    reg_alpha: float
    gamma: float
    max_delta_step: float  # inf for no limit
    min_child_weight: float
    min_samples_leaf: int
    min_samples_split: int
    max_depth: int
    max_cuts: int  # 0 for all
    category_smoothing: float


@helper
def similarity(gradient: Any, hessian: Any, reg_lambda: float) -> Any:
    """How much a leaf's rows agree on the direction to move: G² / (H + λ)."""
    return gradient * gradient / maximum(hessian + reg_lambda, 1e-300)


@helper
def joint_similarity(
    left_squares: Any, left_hessian: Any, right_squares: Any, right_hessian: Any, reg_lambda: float
) -> Any:
    """The similarities of two leaves added up, from their G², with one division."""
    left, right = left_hessian + reg_lambda, right_hessian + reg_lambda
    return (left_squares * right + right_squares * left) / (left * right)


@helper
def lead(left_gradient: Any, left_hessian: Any, gradient: float, hessian: float, reg_lambda: float) -> Any:
    """How far a left child's G is from its share of the node's."""
    return left_gradient - gradient / (hessian + 2 * reg_lambda) * (left_hessian + reg_lambda)


@helper
def gain_from_leads(leads: Any, left_hessian: Any, hessian: float, cost: float, reg_lambda: float) -> Any:
    """Left + right − parent similarity, from Σ lead². This form has one division, and cancels no large terms."""
    left, both = left_hessian + reg_lambda, hessian + 2 * reg_lambda
    return leads * both / (left * (both - left)) - cost


@helper
def cost_of_splitting(parent: float, hessian: float, own_lambda: float, reg_lambda: float) -> float:
    """The similarity that a node loses if split with no lead, since each child pays `reg_lambda`."""
    return parent * (2 * reg_lambda - own_lambda) / (hessian + 2 * reg_lambda)


@helper
def leaf_value(gradient: Any, hessian: Any, reg_lambda: float, reg_alpha: float, lower: float, upper: float) -> Any:
    """−G / (H + λ), with G shrunk towards 0 by α, held between bounds."""
    shrunk = gradient - maximum(minimum(gradient, reg_alpha), -reg_alpha)
    return maximum(minimum(-shrunk / maximum(hessian + reg_lambda, 1e-300), upper), lower)


@helper
def similarity_at(value: Any, gradient: Any, hessian: Any, reg_lambda: float, reg_alpha: float) -> Any:
    """Twice the fall in loss from giving a leaf this value. At the free best value that is its similarity."""
    return -(2 * (gradient * value + reg_alpha * abs(value)) + (hessian + reg_lambda) * value * value)
