"""The nurse's terms of Eq. 7, each for every transition of a batch."""

import torch
from torch import Tensor

from ns_agents.neural.networks import at, favourite, is_action, masked
from ns_envs.envs.nurse import CONTINUE, REQUEST


def other_actions(prev_action: Tensor, allowed: Tensor) -> Tensor:
    """A mask of the allowed actions that would change the treatment."""
    return allowed & ~is_action(prev_action, allowed.shape[1])


def nurse_options(prev_action: Tensor, allowed: Tensor) -> Tensor:
    """Whether she can continue, and whether a request can change anything."""
    can_continue = (prev_action >= 0) & at(allowed, prev_action.clamp(min=0))
    can_change = other_actions(prev_action, allowed).any(dim=1)
    return torch.stack([can_continue, can_change], dim=1)


def logged_request(action: Tensor, prev_action: Tensor) -> Tensor:
    """Lemma 1: the nurse asked whenever the treatment changed."""
    return (action != prev_action).long()


def consistency(
    q_specialist: Tensor,
    q_nurse: Tensor,
    action: Tensor,
    prev_action: Tensor,
    allowed: Tensor,
    best_other: bool,
) -> Tensor:
    """Eq. 3 and 4: continuing is worth the previous treatment, and a request the best treatment.

    With `best_other` that is the best of the others, as in Eq. 14. Without, continuing can never be preferred.
    """
    request = logged_request(action, prev_action)
    candidates = other_actions(prev_action, allowed) if best_other else allowed
    request_value = masked(q_specialist, candidates).amax(dim=1)
    continue_value = at(q_specialist, action)
    target = torch.where(request == REQUEST, request_value, continue_value)
    nurse_decides = prev_action >= 0
    return (at(q_nurse, request) - target).square() * nurse_decides


def miscommunication(q_specialist: Tensor, q_nurse: Tensor, prev_action: Tensor, allowed: Tensor) -> Tensor:
    """Eq. 5 and 6: on a missed or unnecessary request, the squared margin by which the wrong action leads."""
    specialist_changes = favourite(masked(q_specialist, allowed)) != prev_action
    continue_margin = q_nurse[:, CONTINUE] - q_nurse[:, REQUEST]
    wrong_margin = torch.where(specialist_changes, continue_margin, -continue_margin).relu()
    nurse_has_choice = nurse_options(prev_action, allowed).all(dim=1)
    return wrong_margin.square() * nurse_has_choice
