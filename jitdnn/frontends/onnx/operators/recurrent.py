"""RNN, GRU and LSTM.

One product takes the inputs of all the steps to their gates. The steps then run in native calls of 1, 2, 4
and up to 16 steps each, so that a new length traces none of them again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..network import Network, Value
from ..stages import Flow
from ..table import MICROSOFT, Declined, Function, Shaped, Tensor, function_of, rule
from . import elementwise
from .common import cast, chosen, filled, lanewise, positions, wide
from .integers import dynamic_multiplier

_MOST_STEPS = 16
_CACHED_BYTES = 512 << 10  # of weights, which L2 keeps from one step to the next

# Each with how many of alpha and beta it takes
_ACTIVATIONS: dict[str, tuple[Function, int]] = {
    "relu": (elementwise.relu, 0),
    "tanh": (np.tanh, 0),
    "sigmoid": (partial(lanewise, "sigmoid"), 0),
    "softsign": (elementwise.softsign, 0),
    "softplus": (elementwise.softplus, 0),
    "leakyrelu": (elementwise.leaky_relu, 1),
    "thresholdedrelu": (elementwise.thresholded_relu, 1),
    "elu": (elementwise.elu, 1),
    "hardsigmoid": (elementwise.hard_sigmoid, 2),
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, 2),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: np.tanh(x * beta) * alpha, 2),
}

Activations = Sequence[Callable[[Tensor], Tensor]]


def _times(x: Tensor, w: Any) -> Tensor:
    """Weights of 8 bits come as a function."""
    return w(x) if callable(w) else x @ w


def _by_gate(h: Tensor, matrices: Sequence[Any], step: int) -> list[Tensor]:
    """Large weights are a matrix for each gate. A step begins with the one that is still in the cache."""
    order = -1 if step % 2 else 1
    products = [_times(h, each) for each in matrices[::order]][::order]
    return [gate for each in products for gate in np.split(each, each.shape[-1] // h.shape[-1], -1)]


# A cell gets each gate's input and recurrent product, the state, and the weights that are its own.


def _rnn(x: Any, recurrent: Any, state: Any, own: Any, f: Activations, variant: int) -> list[Tensor]:
    return [f[0](x[0] + recurrent[0])]


def _gru(x: Any, recurrent: Any, state: Any, own: Any, f: Activations, resets_late: int) -> list[Tensor]:
    (h,), (bias, matrix) = state, own
    update, reset = (f[0](x[at] + recurrent[at]) for at in range(2))
    last = reset * (recurrent[2] + bias) if resets_late else (reset * h) @ matrix + bias
    return [(1 - update) * f[1](x[2] + last) + update * h]


def _lstm(x: Any, recurrent: Any, state: Any, own: Any, f: Activations, is_coupled: int) -> list[Tensor]:
    (_, c), (peepholes, _), (enter, leave, forget, new) = state, own, map(np.add, x, recurrent)
    if peepholes is not None:
        peepholes = np.split(peepholes, 3)
        enter, forget = enter + peepholes[0] * c, forget + peepholes[2] * c
    enter = f[0](enter)
    c = (1 - enter if is_coupled else f[0](forget)) * c + enter * f[1](new)
    return [f[0](leave if peepholes is None else leave + peepholes[1] * c) * f[2](c), c]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Function]:
    left, functions = {"alpha": list(alphas), "beta": list(betas)}, list[Function]()
    for name in names:
        function, count = chosen(_ACTIVATIONS, name.lower(), "an activation")
        functions.append(
            partial(function, **{key: left[key].pop(0) for key in list(left)[:count] if left[key]})
        )
    return functions


def _clipped(function: Function, limit: float, x: Tensor) -> Tensor:
    return function(np.clip(x, -limit, limit))


def _part(x: Tensor, *, side: int, start: int = 0, stop: int | None = None, of: int = 1) -> Tensor:
    """Some of one direction's gates, transposed."""
    if isinstance(x, list):  # a function for each
        return x[side]
    width = x.shape[1] // of
    return wide(x[side, start * width : stop and stop * width]).T


def _gates(x: Tensor, w: Tensor, first: Tensor, second: Tensor, *, layout: int) -> Tensor:
    gates = _times(wide(np.swapaxes(x, 0, 1) if layout else x), w)
    if first is None:
        return gates
    return gates + (first + np.pad(second, (0, first.size - second.size)))


def _initial(given: Tensor, gates: Shaped, *, side: int, layout: int, count: int) -> Tensor:
    if given is None:
        return filled(gates.dtype.type(0), (gates.shape[1], gates.shape[2] // count))
    return wide(given[:, side] if layout else given[side])


def _live(lengths: Tensor, gates: Shaped) -> Tensor:
    return (positions(gates.shape[0])[:, None] < lengths)[..., None]


def _steps(
    gates: Tensor, live: Tensor, *values: Tensor, cell: Function, states: int, is_reversed: bool
) -> tuple[Tensor, ...]:
    """The outputs, and then the last state."""
    state, own, matrices, outputs = list(values[:states]), values[states:][:2], values[states + 2 :], []
    for step in range(gates.shape[0])[:: -1 if is_reversed else 1]:
        x = np.split(gates[step], gates.shape[2] // state[0].shape[1], -1)
        new = cell(x, _by_gate(state[0], matrices, step), state, own)
        outputs.append(new[0] if live is None else np.where(live[step], new[0], 0))
        state = (
            new if live is None else [np.where(live[step], *pair) for pair in zip(new, state, strict=True)]
        )
    return np.stack(outputs[:: -1 if is_reversed else 1]), *state


def _in_turns(
    network: Network, inputs: Sequence[Value | None], states: int, **options: Any
) -> Sequence[Value]:
    """`_steps` over the whole sequence."""
    inner = Network(network.compiler, network.flows)
    inner.label = network.label
    is_passed = [at < 2 + states or not each or each.constant is None for at, each in enumerate(inputs)]
    own = [Value() if passed else each for each, passed in zip(inputs, is_passed, strict=True)]
    passed = [value for value, flag in zip(own, is_passed, strict=True) if flag and value]
    body, is_reversed = (
        Flow(inner, passed, inner.several(1 + states, _steps, *own, states=states, **options)),
        options["is_reversed"],
    )

    def run(gates: Tensor, live: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
        state, weights, done, length = list(values[:states]), values[states:], 0, len(gates)
        outputs = np.empty((length, *state[0].shape), gates.dtype)
        while done < length:
            count = min(_MOST_STEPS, 1 << (length - done).bit_length() - 1)
            part = slice(start := length - done - count if is_reversed else done, start + count)
            outputs[part], *state = body(gates[part], None if live is None else live[part], *state, *weights)
            done += count
        return outputs, *state

    return network.between(
        1 + states, run, *[each for each, flag in zip(inputs, is_passed, strict=True) if flag]
    )


def _joined(x: Shaped, *sides: Tensor, layout: int) -> Tensor:
    """The directions go before the batch, or with `layout` the batch goes first."""
    result = cast(np.stack(sides, -3) if len(sides) > 1 else sides[0][..., None, :, :], x.dtype)
    return np.moveaxis(result, -2, 0) if layout else result


def _layer(cell: Function, gate_count: int, usual: Sequence[str]) -> Function:
    states = 2 if cell is _lstm else 1

    def layer(
        network: Network,
        x: Value,
        w: Value,
        r: Value,
        *optional: Value | None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        layout: int = 0,
        input_forget: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        bias, lengths, *initial, peepholes = [*optional, *[None] * 5][:5]
        ways = chosen(
            {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, direction, "direction"
        )
        functions = _activations(activations or [*usual] * len(ways), activation_alpha, activation_beta)
        sides = []
        for side, is_reversed in enumerate(ways):

            def part(
                value: Value | None,
                start: int = 0,
                stop: int | None = None,
                of: int = gate_count,
                side: int = side,
            ) -> Value | None:
                return value and network.apply(_part, value, side=side, start=start, stop=stop, of=of)

            own, count = [part(peepholes, of=3), None], gate_count
            if cell is _gru:  # whose last gate's recurrent bias may be reset, or else its state is
                own = [
                    part(bias, 5, of=6) or network.constant(False),
                    None if linear_before_reset else part(r, 2),
                ]
                count -= not linear_before_reset
            span = 1 if getattr(r.constant, "nbytes", 0) > _CACHED_BYTES * len(ways) else count
            weights = [*own, *[part(r, at, at + span) for at in range(0, count, span)]]
            late = 2 * gate_count - (cell is _gru)
            biases = part(bias, 0, gate_count, 2 * gate_count), part(bias, gate_count, late, 2 * gate_count)
            gates = network.apply(_gates, x, part(w), *biases, layout=layout)
            state = [
                network.apply(_initial, each, gates, side=side, layout=layout, count=gate_count)
                for each in initial[:states]
            ]
            f = functions[side * len(usual) :][: len(usual)]
            if clip is not None:
                f[:2] = [partial(_clipped, each, clip) for each in f[:2]]
            step = partial(_stepped, cell, f, input_forget or linear_before_reset)
            live = lengths and network.apply(_live, lengths, gates)
            sides.append(
                _in_turns(
                    network, [gates, live, *state, *weights], states, cell=step, is_reversed=is_reversed
                )
            )
        return [network.apply(_joined, x, *each, layout=layout) for each in zip(*sides, strict=True)]

    return layer


def _stepped(cell: Function, f: Activations, variant: int, *operands: Any) -> Any:
    return cell(*operands, f, variant)


rule("RNN")(_layer(_rnn, 1, ["Tanh"]))
rule("GRU")(_layer(_gru, 3, ["Sigmoid", "Tanh"]))
rule("LSTM")(_layer(_lstm, 4, ["Sigmoid", "Tanh", "Tanh"]))


@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(network: Network, x: Value, w: Value, r: Value, *rest: Value, **attributes: Any) -> Any:
    if any(each.constant is None for each in (w, r, *rest[5:])):
        raise Declined("with weights that are not constants")
    weights = _matrices(network, w, *rest[5:7]), _matrices(network, r, *rest[7:])
    return function_of("LSTM")(network, x, *weights, *rest[:5], **attributes)


def _matrices(network: Network, *coded: Value) -> Value:
    sides = zip(*[each.constant for each in coded], strict=True)
    return Value([dynamic_multiplier(network, *each) for each in sides], is_data=False)
