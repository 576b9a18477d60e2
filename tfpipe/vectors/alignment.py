"""Maps vectors from one embedding space to another."""

import numpy as np

from tfpipe.core.kernels import FloatArray


def align_vectors(vectors: FloatArray, source: FloatArray, target: FloatArray, weights: FloatArray) -> FloatArray:
    """Applies to `vectors` the rotation that best maps the rows of `source` to those of `target`.

    This is the weighted orthogonal Procrustes solution, after both sets are given the same mean and variance.
    """
    source_mean, target_mean = (np.average(rows, axis=0, weights=weights) for rows in (source, target))
    row_scales = np.sqrt(weights)[:, None]
    source, target = (source - source_mean) * row_scales, (target - target_mean) * row_scales
    left, _, right = np.linalg.svd(source.T @ target)
    scale = np.linalg.norm(target) / np.linalg.norm(source) if len(source) > 1 and source.any() else 1.0
    return ((vectors - source_mean) @ left @ right * scale + target_mean).astype(np.float32)
