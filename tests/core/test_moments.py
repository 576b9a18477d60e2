import statistics
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfpipe.core.moments import compute_mean_and_variance, compute_moments


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.integers(0, 10))
def test_mean_and_variance_are_exact_for_any_division(values, boundary):
    array, exact_values = np.array(values, np.float32), list(map(Fraction, values))
    mean, variance = compute_mean_and_variance(map(compute_moments, [array[:boundary], array[boundary:]]))
    assert mean == float(statistics.mean(exact_values))
    assert variance == float(statistics.pvariance(exact_values))
