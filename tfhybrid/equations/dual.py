"""Forward-mode derivatives, written out so that they cost little to trace and compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Dual:
    """A value `[batch, 1]` with its derivatives `[batch, unknowns]`; None stands for zeros.

    Either may be smaller, as long as it broadcasts.
    """

    value: tf.Tensor
    tangent: tf.Tensor | None = None

    def __add__(self, other: Dual) -> Dual:
        return chain(self.value + other.value, (self, None), (other, None))

    def __neg__(self) -> Dual:
        return Dual(-self.value, None if self.tangent is None else -self.tangent)

    def __sub__(self, other: Dual) -> Dual:
        return self + -other

    def __mul__(self, other: Dual) -> Dual:
        product = self.value * other.value
        return chain(product, (self, lambda: other.value), (other, lambda: self.value))

    def __truediv__(self, other: Dual) -> Dual:
        ratio = self.value / other.value
        return chain(ratio, (self, lambda: 1 / other.value), (other, lambda: -ratio / other.value))

    def constant(self, number: float) -> Dual:
        """Return a number of this value's type."""
        return Dual(tf.constant(number, self.value.dtype))

    def cast(self, dtype: tf.DType) -> Dual:
        tangent = None if self.tangent is None else tf.cast(self.tangent, dtype)
        return Dual(tf.cast(self.value, dtype), tangent)

    def mapped(self, linear: Callable[[tf.Tensor], tf.Tensor]) -> Dual:
        """Apply a linear function of the rows."""
        return Dual(linear(self.value), None if self.tangent is None else linear(self.tangent))

    def through(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Dual:
        """Apply an elementwise TensorFlow function."""
        if self.tangent is None:
            return Dual(function(self.value))
        value, slope = with_slope(function, self.value)
        return Dual(value, slope * self.tangent)


def chain(value: tf.Tensor, *operands: tuple[Dual, Callable[[], tf.Tensor] | None]) -> Dual:
    """Apply the chain rule, given each operand and its slope (lazily; None for 1)."""
    parts = [
        operand.tangent if slope is None else slope() * operand.tangent
        for operand, slope in operands
        if operand.tangent is not None
    ]
    return Dual(value, sum(parts[1:], parts[0]) if parts else None)


def entries(values: tf.Tensor) -> list[tf.Tensor]:
    """Take `[count]` apart into numbers, or `[batch, count]` into columns `[batch, 1]`."""
    if len(values.shape) == 1:
        return tf.unstack(values)
    return tf.split(values, values.shape[1], axis=1) if values.shape[1] else []


def with_slope(
    function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return an elementwise function's values and derivatives."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x)


def power(base: Dual, exponent: Dual) -> Dual:
    """Return `base ^ exponent`, with finite derivatives at a zero base.

    A positive fractional power of a base at or below zero is zero: a concentration that has run
    out may be a rounding error below zero, and a Hill term must survive that.
    """
    x, p = base.value, exponent.value
    vanishes = (x <= 0) & (p > 0) & tf.not_equal(p, tf.round(p))
    one = tf.ones_like(x)
    safe = tf.where(vanishes, one, x)
    value = tf.where(vanishes, 0 * one, safe**p)
    return chain(
        value,
        (base, lambda: tf.where(vanishes | tf.equal(p, 0), 0 * one, p * safe ** (p - 1))),
        (exponent, lambda: value * tf.math.log(tf.where(x > 0, x, one))),
    )


def whole_power(base: Dual, exponent: int) -> Dual:
    """Return a positive whole power, by multiplication."""
    if exponent == 1:
        return base
    half = whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def maximum(left: Dual, right: Dual) -> Dual:
    def share() -> tf.Tensor:
        return tf.cast(left.value >= right.value, left.value.dtype)

    return chain(tf.maximum(left.value, right.value), (left, share), (right, lambda: 1 - share()))


def where(mask: tf.Tensor, inside: Dual, outside: Dual) -> Dual:
    """Choose by rows, so that what is not chosen may be undefined."""
    value = tf.where(mask, inside.value, outside.value)
    if inside.tangent is None and outside.tangent is None:
        return Dual(value)
    zero = tf.zeros([], value.dtype)
    tangents = (zero if d.tangent is None else d.tangent for d in (inside, outside))
    return Dual(value, tf.where(mask, *tangents))


def minimum(left: Dual, right: Dual) -> Dual:
    return -maximum(-left, -right)


def unpack(packed: tf.Tensor) -> list[Dual]:
    """Take `[batch, count, columns]`, the values and then their derivatives, apart.

    A tangent keeps the value's column, which `pack` overwrites: slicing it off and joining it on
    again would stop XLA from vectorising.
    """
    rows = tf.unstack(packed, axis=1)
    return [Dual(row) if packed.shape[2] == 1 else Dual(row[:, :1], row) for row in rows]


def pack(duals: Sequence[Dual], like: tf.Tensor) -> tf.Tensor:
    """Return `[batch, count, columns]`, with the batch and at least the columns of `like`."""
    columns = max([like.shape[2], *(d.tangent.shape[-1] for d in duals if d.tangent is not None)])
    zero, first = tf.zeros_like(like[:, 0]), np.arange(columns) == 0
    rows = [
        tf.where(first, d.value, zero if d.tangent is None else zero + d.tangent) for d in duals
    ]
    return tf.stack(rows, axis=1)


def as_packed(values: tf.Tensor, columns: int) -> tf.Tensor:
    """Give values a last axis, with derivatives of zero."""
    return values[..., None] * np.eye(columns)[0]


def side_by_side(arguments: Sequence[Dual]) -> tf.Tensor:
    """Broadcast some values to one batch, and join them as `[batch, count]`."""
    blank = sum(
        (tf.zeros_like(x.value) for x in arguments), tf.zeros([1, 1], arguments[0].value.dtype)
    )
    return tf.concat([x.value + blank for x in arguments], axis=1)


def tanh(x: tf.Tensor) -> tf.Tensor:
    """`tf.tanh`, without its Python gradient in float64, which an exported adjoint cannot hold."""
    return tf.raw_ops.Tanh(x=x)
