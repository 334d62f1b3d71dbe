"""bfloat16 in NumPy, which has no such type."""

import numpy as np

# A record type rather than plain uint16, so that arithmetic on the raw bits fails instead of giving nonsense.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])


def widen(array: np.ndarray) -> np.ndarray:
    """Turn BFLOAT16 into float32, exactly. Any other array is returned as it is."""
    if array.dtype != BFLOAT16:
        return array
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
