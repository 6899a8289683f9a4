"""Grey-scale dilation."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional


def dilate(image: Tensor, reach: int) -> Tensor:
    """The maximum within `reach` pixels along the last two axes. On a CPU, `max_pool2d` is much slower."""
    result = functional.pad(image, (reach,) * 4, value=-torch.inf)
    for axis in (-2, -1):
        result = reduce(torch.maximum, [result.narrow(axis, i, image.shape[axis]) for i in range(2 * reach + 1)])
    return result
