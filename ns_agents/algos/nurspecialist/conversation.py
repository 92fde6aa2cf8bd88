"""COMMUNICATION_FORWARD, a time step at a time, with its gradients."""

from collections.abc import Sequence

from ns_agents.neural.arrays import Array, library_of
from ns_agents.neural.unrolled import Chain, Layer, Lstm


class Speaker:
    """The nurse or the specialist during one pass: two LSTM layers, then an MLP."""

    def __init__(self, lower: Lstm, upper: Lstm, head: Sequence[Layer]) -> None:
        self.lower = lower
        self.upper = upper
        self.above = Chain([upper, *head])

    def forward(self, inputs: Array, message: Array) -> Array:
        """The advantages at the next step."""
        return self.above.forward(self.lower.forward(inputs, message))

    def backward(self, gradient: Array) -> Array:
        """The gradient of the latest step's inputs, with that of its message under it."""
        return self.lower.backward(self.above.backward(gradient))

    def gradients(self) -> list[Array]:
        return self.lower.gradients() + self.above.gradients()

    def memory(self) -> tuple[Array, ...]:
        return self.lower.hidden, self.lower.cell, self.upper.hidden, self.upper.cell


class Conversation:
    """A layer in which the nurse gives her advantages, and then the specialist. Each hears the other's latest.

    Its inputs are the state, which both read, and the previous treatment, which only the nurse reads. Its outputs
    are the specialist's advantages, and then the nurse's.

    Args:
        nurse: Her layers and her memory.
        specialist: The specialist's.
        advice: The specialist's advantages at the step before.
    """

    def __init__(self, nurse: Speaker, specialist: Speaker, advice: Array) -> None:
        self.nurse = nurse
        self.specialist = specialist
        self.advice = advice
        self.n_actions = advice.shape[1]
        self.d_heard_advice: Array = 0  # nobody hears the last step's

    def forward(self, inputs: Array) -> Array:
        state = inputs[:, : -self.n_actions]
        alarm = self.nurse.forward(inputs, self.advice)
        self.advice = self.specialist.forward(state, alarm)
        return library_of(alarm).concatenate([self.advice, alarm], axis=1)

    def backward(self, gradient: Array) -> Array:
        d_advice = gradient[:, : self.n_actions]
        d_alarm = gradient[:, self.n_actions :]
        d_read = self.specialist.backward(d_advice + self.d_heard_advice)
        d_state = d_read[:, : -d_alarm.shape[1]]
        d_heard_alarm = d_read[:, -d_alarm.shape[1] :]

        d_read = self.nurse.backward(d_alarm + d_heard_alarm)
        d_inputs = d_read[:, : -self.n_actions]
        self.d_heard_advice = d_read[:, -self.n_actions :]
        d_inputs[:, : -self.n_actions] += d_state
        return d_inputs

    def gradients(self) -> list[Array]:
        return self.nurse.gradients() + self.specialist.gradients()

    def memory(self) -> tuple[Array, ...]:
        return self.advice, *self.nurse.memory(), *self.specialist.memory()
