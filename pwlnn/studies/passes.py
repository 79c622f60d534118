"""Passes over the samples: errors, the neurons' states, and the gradient.

Samples lie in transposed blocks, x[block, input, sample], so that they fill the vector lanes. Input 0 is
the constant 1. It is 0 in the samples that pad the last block, and so serves as their mask too.

At each sample, neuron j is described by its tangent, h_j = a_j z_j + s_j: a slope and an offset. The bypass
and the output bias act as one more neuron, the last, with a = 1 and s = 0.

A piecewise-linear neuron's state is two bits of a word that serves 32 neurons: bit j is set above the
lower end of its linear piece, and bit j + 32 below the upper end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.numerics.activations import activate
from pwlnn.numerics.compiled import kernel
from pwlnn.numerics.lanes import (
    WIDE,
    fill_wide,
    inlined,
    load_wide,
    prefetch,
    store,
    subroutine,
    total,
    where,
)
from pwlnn.numerics.linalg import add_dots

BLOCK = 224
"""Samples in a block: a whole number of wide vectors, and no power of two, whose rows evict one another."""


class LayerArrays(NamedTuple):
    """A vector of weights, seen as matrices. Biases are in column 0."""

    hidden: Matrix
    """W: neurons x (1 + inputs)."""
    output: Matrix
    """V: outputs x neurons."""
    linear: Matrix
    """The output bias and, if there is one, the bypass: outputs x (1 or 1 + inputs)."""


class Tangents(NamedTuple):
    """One block's tangents, and the gradient's sums over the blocks so far."""

    slopes: Matrix
    offsets: Matrix
    scratch: Matrix
    slope_sums: Matrix
    """[o, j, i]: the sum of r_o a_j x_i."""
    offset_sums: Matrix
    """[o, j]: the sum of r_o s_j."""


@inlined
def _subtract_linear(x: Matrix, target: Matrix, linear: Matrix, residual: Matrix, n: int) -> None:
    for o in range(len(linear)):
        rest = load_wide(target, o, n)
        for i in range(linear.shape[1]):
            rest -= linear[o, i] * load_wide(x, i, n)
        store(residual, o, n, rest)


@inlined
def _apply(
    z: Any, low: float, high: float, bit: int, word: Any, v: Matrix, j: Any, first: Any, residual: Matrix, n: int,
    outputs: int,
) -> tuple[Any, Any]:  # fmt: skip
    """Add neuron j's state to `word`, and take its share off the residuals; `first` is output 0's."""
    h = min(max(z, low), high)
    for o in range(1, outputs):
        store(residual, o, n, load_wide(residual, o, n) - v[o, j] * h)
    word = where(z > low, word | bit, word)
    return where(z < high, word | (bit << 32), word), first - v[0, j] * h


@kernel
def piecewise_cost(
    x: Matrix, y: Matrix, layers: LayerArrays, low: float, high: float, residuals: Matrix, states: Indices,
    ceiling: float,
) -> float:  # fmt: skip
    """r'r of a piecewise-linear network, with its residuals and states. It stops once past `ceiling`."""
    if len(layers[1]) == 1:  # A copy of its own, without the loops over further outputs.
        return _piecewise_cost(x, y, layers, low, high, residuals, states, ceiling, np.int64(1))
    return _piecewise_cost(x, y, layers, low, high, residuals, states, ceiling, len(layers[1]))


@inlined
def _piecewise_cost(
    x: Matrix, y: Matrix, layers: LayerArrays, low: float, high: float, residuals: Matrix, states: Indices,
    ceiling: float, outputs: int,
) -> float:  # fmt: skip
    w, v, linear = layers
    neurons = v.shape[1]
    cost = 0.0
    for block in range(len(x)):
        inputs, target, residual, state = x[block], y[block], residuals[block], states[block]
        squares = fill_wide(0.0)
        for n in range(0, BLOCK, WIDE):
            _subtract_linear(inputs, target, linear, residual, n)
            for i in range(len(inputs)):
                prefetch(inputs, len(inputs) + i, n)
            first = load_wide(residual, 0, n)
            for group in range(len(state)):
                word, bit = fill_wide(0), 1
                last = min(32 * group + 32, neurons) - 1
                for neuron in range(32 * group, last + 1, 2):  # In pairs, which share the loads of x.
                    j, k = np.uint64(neuron), np.uint64(min(neuron + 1, last))
                    z_j, z_k = fill_wide(w[j, 0]), fill_wide(w[k, 0])
                    for i in range(1, w.shape[1]):
                        column = load_wide(inputs, i, n)
                        z_j += w[j, i] * column
                        z_k += w[k, i] * column
                    word, first = _apply(z_j, low, high, bit, word, v, j, first, residual, n, outputs)
                    if k > j:
                        word, first = _apply(
                            z_k, low, high, bit << 1, word, v, k, first, residual, n, outputs
                        )
                    bit <<= 2
                store(state, group, n, word)
            store(residual, 0, n, first)
            for o in range(outputs):
                error = load_wide(residual, o, n) * load_wide(inputs, 0, n)
                store(residual, o, n, error)
                squares += error * error
        cost += total(squares)
        if cost > ceiling:
            break
    return cost


@inlined
def tangent_of_state(word: Any, j: int, low: float, high: float) -> tuple[Any, Any]:
    """Slope and offset of neuron j, from lanes of the word that holds its state."""
    above, below = (word & (1 << (j & 31))) != 0, (word & (1 << (32 + (j & 31)))) != 0
    return where(above & below, 1.0, 0.0), where(above, where(below, 0.0, high), low)


@subroutine
def block_cost(
    x: Matrix,
    target: Matrix,
    layers: LayerArrays,
    code: int,
    logistic: bool,
    residual: Matrix,
    tangents: Tangents,
) -> float:
    """One block's cost for any activation and loss. It fills `residual` and the tangents.

    The cost is r'r or, if `logistic`, twice the cross-entropy of the sigmoid p of the output. Then
    r = target - p. The last row of `residual` gets the loss's curvature at each sample: 1, or p (1 - p).
    """
    w, v, linear = layers
    slopes, offsets = tangents.slopes, tangents.offsets
    outputs, neurons = v.shape
    costs, product = fill_wide(0.0), fill_wide(1.0)
    for n in range(0, BLOCK, WIDE):
        _subtract_linear(x, target, linear, residual, n)
        for j in range(neurons):
            z = fill_wide(w[j, 0])
            for i in range(1, w.shape[1]):
                z += w[j, i] * load_wide(x, i, n)
            h, slope = activate(code, z)
            store(slopes, j, n, slope)
            store(offsets, j, n, h - slope * z)
            for o in range(outputs):
                store(residual, o, n, load_wide(residual, o, n) - v[o, j] * h)
        curvature = present = load_wide(x, 0, n)
        if logistic:
            label = load_wide(target, 0, n)
            logit = label - load_wide(residual, 0, n)
            odds = math.exp(-abs(logit)) * present
            likelier = 1.0 / (1.0 + odds)
            curvature = odds * likelier * likelier
            store(residual, 0, n, (label - where(logit > 0.0, likelier, odds * likelier)) * present)
            costs += 2.0 * (max(logit, 0.0) - label * logit) * present
            product *= 1.0 + odds  # The sum of log(1 + odds) then takes one logarithm for the whole block.
        else:
            for o in range(outputs):
                error = load_wide(residual, o, n) * present
                store(residual, o, n, error)
                costs += error * error
        store(residual, outputs, n, curvature)
    store(tangents.scratch, 0, 0, product)
    whole = 1.0
    for n in range(WIDE):
        whole *= tangents.scratch[0, n]
    return total(costs) + 2.0 * math.log(whole)


@subroutine
def add_gradient(x: Matrix, residual: Matrix, tangents: Tangents, with_offsets: bool) -> None:
    """Add one block to the gradient's sums."""
    slopes, offsets, scratch, slope_sums, offset_sums = tangents
    outputs, neurons = offset_sums.shape
    for o in range(outputs):
        for i in range(len(x)):
            for n in range(0, BLOCK, WIDE):
                prefetch(x, len(x) + i, n)
                store(scratch, i, n, load_wide(residual, o, n) * load_wide(x, i, n))
        add_dots(slope_sums[o], 0, slopes, neurons + 1, scratch, len(x), BLOCK)
        for j in range(neurons if with_offsets else 0):
            products = fill_wide(0.0)
            for n in range(0, BLOCK, WIDE):
                products += load_wide(offsets, j, n) * load_wide(residual, o, n)
            offset_sums[o, j] += total(products)


@subroutine
def take_gradient(layers: LayerArrays, tangents: Tangents, gradient: Vector) -> None:
    """Turn the gradient's sums into J'r, and clear them."""
    w, v, linear = layers
    slope_sums, offset_sums = tangents.slope_sums, tangents.offset_sums
    (outputs, neurons), width = v.shape, w.shape[1]
    for p in range(w.size):
        gradient[p] = 0.0
    for o in range(outputs):
        for i in range(linear.shape[1]):
            gradient[w.size + v.size + o * linear.shape[1] + i] = slope_sums[o, neurons, i]
            slope_sums[o, neurons, i] = 0.0
        for j in range(neurons):
            along = offset_sums[o, j]
            for i in range(width):
                gradient[j * width + i] += v[o, j] * slope_sums[o, j, i]
                along += w[j, i] * slope_sums[o, j, i]
                slope_sums[o, j, i] = 0.0
            gradient[w.size + o * neurons + j], offset_sums[o, j] = along, 0.0
