"""The exact mean and variance of float32 values, which so do not depend on how the values were divided into blocks."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import FloatArray

_MANTISSA_BITS = 24
_EXPONENT_BIAS = 149  # Makes every exponent that np.frexp gives for a float32 positive.
_SCALE = 1 << _EXPONENT_BIAS + _MANTISSA_BITS


class Moments(NamedTuple):
    """The sums are of the values times `_SCALE`, which are integers."""

    value_count: int
    total: int
    square_total: int


def compute_moments(values: FloatArray) -> Moments:
    """Takes fewer than 2**29 finite values."""
    fractions, exponents = np.frexp(values)
    mantissas, exponents = (fractions * 2.0**_MANTISSA_BITS).astype(np.int64), exponents + _EXPONENT_BIAS
    squares = mantissas * mantissas

    def sum_scaled(integers: np.ndarray, power: int) -> int:
        """Sums integers of 24 bits for each exponent, which is exact in float64, and then adds those sums."""
        sums = np.bincount(exponents, integers)
        return sum(int(sums[exponent]) << power * exponent for exponent in np.flatnonzero(sums).tolist())

    high_squares, low_squares = np.divmod(squares, 1 << _MANTISSA_BITS)
    square_total = (sum_scaled(high_squares, 2) << _MANTISSA_BITS) + sum_scaled(low_squares, 2)
    return Moments(len(values), sum_scaled(mantissas, 1), square_total)


def compute_mean_and_variance(parts: Iterable[Moments]) -> tuple[float, float]:
    """Returns the mean and the population variance of all parts together, which must hold at least one value."""
    count, total, square_total = map(sum, zip(*parts, strict=True))
    mean = Fraction(total, count * _SCALE)
    return float(mean), float(Fraction(square_total, count * _SCALE**2) - mean**2)
