"""Matrix multiplication on the fastest kernel that torch has for each dtype and size."""

import torch
from torch import Tensor

# oneDNN compiles a kernel for each new shape, which smaller products do not amortize.
MIN_ONEDNN_MULTIPLICATIONS = 2**24


def has_int8_matmul(device: torch.device) -> bool:
    """Whether int8 products are fast. Without VNNI, torch's are far slower than float32."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, of two float32 matrices, or of two int8 matrices with an int32 result."""
    if left.dtype == torch.int8:
        return torch._int_mm(_normalize_strides(left), _normalize_strides(right))
    has_vector = min(*left.shape, *right.shape) <= 1
    is_large = left.numel() * right.shape[1] >= MIN_ONEDNN_MULTIPLICATIONS
    if is_large and not has_vector and left.is_cpu and torch.backends.mkldnn.is_available():
        # On AMD processors this is twice as fast as the MKL kernel behind `@`.
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.T, None, "none", [], "")
    return left @ right


def _normalize_strides(matrix: Tensor) -> Tensor:
    """An axis of length 1 may have any stride, and `_int_mm` returns wrong values for most."""
    return matrix.reshape(-1).view(matrix.shape) if 1 in matrix.shape else matrix
