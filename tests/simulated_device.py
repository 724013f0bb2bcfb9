"""A simulated accelerator, on which device code is tested without a GPU.

Its tensors are plain tensors of torch's PrivateUse1 backend whose storage is host memory, and each
operator runs the CPU's kernel. As on CUDA, `.numpy()`, operands on different devices and a CPU
generator are errors; as on MPS, so is float64. Autocast and division by a scalar round as CUDA's
do. Random operators draw from the CPU's global generator, so results are comparable with the CPU's.

A backend cannot be unregistered, and it changes `torch.accelerator` and the autograd engine. So it
exists only in a subprocess:

    def count_reads(size):
        values = torch.ones(size, device=DEVICE_TYPE)
        with count_transfers() as counts:
            values.sum().item()
        return counts.reads

    def test_item_is_one_read():
        assert run_in_simulator(count_reads, 3) == 1
"""

import atexit
import multiprocessing
import os
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import backend_registration

DEVICE_TYPE = "simulated"
CPU = torch.device("cpu")
CPU_KEYS = DispatchKeySet(DispatchKey.CPU)
UNSUPPORTED_DTYPES = (torch.float64, torch.complex128)
# These change only a tensor's metadata, so the CPU's kernel applies to any device's tensor.
METADATA_OPERATORS = {
    "as_strided",
    "view",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "is_set_to",
}
# Composite operators that would otherwise call a kernel which only a real backend has.
COMPOSITE_OPERATORS = {"convolution", "_convolution", "convolution_backward", "copy_"}
INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Besides the operators that torch tags as having a data-dependent output or output shape.
SYNCHRONIZING_OPERATORS = {"_unique", "unique_dim_consecutive", "histc"}
# CUDA has no integer kernels for these.
FLOATING_POINT_OPERATORS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "convolution"}
# CUDA's autocast policies, from ATen/autocast_mode.h. Its other operators run in float32.
LOW_PRECISION_OPERATORS = re.compile(
    r".*(conv|mm$|mv$|matmul|attention|_cell).*|linear|einsum|prelu|addr|linalg_(vec|multi_)dot"
)
PROMOTING_OPERATORS = re.compile(
    r"addc(div|mul)|atan2|bilinear|cross|(v|tensor)?dot|grid_sampler|index_put|scatter_add"
)


@dataclass
class TransferCounts:
    """What the simulated device was asked to do.

    Attributes:
        reads: Copies to the host, and operators whose output shape depends on the data.
        uploads: Copies from the host, including CPU index tensors. Scalar operands are none.
        operator_counts: Calls per operator name, without views and allocations.
    """

    reads: int = 0
    uploads: int = 0
    operator_counts: Counter[str] = field(default_factory=Counter)

    @property
    def operations(self) -> int:
        return self.operator_counts.total()


_active_counts: list[TransferCounts] = []


@contextmanager
def count_transfers() -> Iterator[TransferCounts]:
    """Count the simulated device's transfers and operations in this context, which may nest."""
    _active_counts.append(TransferCounts())
    try:
        yield _active_counts[-1]
    finally:
        _active_counts.pop()


def run_in_simulator[Output](function: Callable[..., Output], *arguments: Any) -> Output:
    """Call `function` in the subprocess that has the device, in the current working directory.

    The function, its arguments and its output are pickled; the output's tensors must be on the CPU.
    An exception is raised again here. All calls of a test session share one subprocess.
    """
    request = cloudpickle.dumps(partial(function, *arguments))
    try:
        return pickle.loads(_get_executor().submit(_serve_request, request, Path.cwd()).result())
    except BrokenProcessPool:
        _get_executor.cache_clear()
        raise


@cache
def _get_executor() -> ProcessPoolExecutor:
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    atexit.register(executor.shutdown)
    return executor


def _serve_request(request: bytes, working_directory: Path) -> bytes:
    register_device()
    os.chdir(working_directory)
    return cloudpickle.dumps(pickle.loads(request)())


class _DeviceModule(backend_registration._DummyBackendModule):
    """`torch.simulated`, the counterpart of `torch.cuda`."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device: Any = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        yield


@cache
def register_device() -> list[torch.library.Library]:
    """Add the device to this process for good. The cache keeps the registrations alive."""
    backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, _DeviceModule())
    # A device's autograd thread would outlive the interpreter that its kernels need.
    torch.autograd.set_multithreading_enabled(False)
    operators = torch.library.Library("aten", "IMPL")
    for qualified_name in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified_name.partition("::")
        name, _, overload = full_name.partition(".")
        has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, qualified_name)
        needs_kernel = has_kernel("CPU") or name in COMPOSITE_OPERATORS
        if namespace != "aten" or not (needs_kernel or has_kernel("AutocastCUDA")):
            continue
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        if needs_kernel and not has_kernel("CompositeImplicitAutograd"):
            operators.impl(operator, _select_kernel(name, operator), "PrivateUse1")
        if has_kernel("AutocastCUDA"):
            kernel = partial(_run_with_autocast, name, operator)
            operators.impl(operator, kernel, "AutocastPrivateUse1")
    fallbacks = torch.library.Library("_", "IMPL")
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _patch_storage_allocation()
    # `repr` would convert to float64 on the device.
    torch._tensor_str.tensor_totype = lambda tensor: tensor.cpu().double()
    return [operators, fallbacks]


def _select_kernel(name: str, operator: Any) -> Callable[..., Any]:
    if name in METADATA_OPERATORS:
        return partial(operator.redispatch, CPU_KEYS)
    if name == "set_":
        return partial(_set_storage, operator)
    if name == "copy_":
        return _copy
    if operator in (torch.ops.aten.div.Tensor, torch.ops.aten.div_.Tensor):
        return partial(_divide, name, operator)
    return partial(_run_on_host, name, operator)


def _patch_storage_allocation() -> None:
    """A Python backend has no allocator, which `deepcopy` and `torch.load` would call."""
    clone = torch.UntypedStorage.clone

    def clone_storage(storage: Any) -> Any:
        if storage.device.type != DEVICE_TYPE:
            return clone(storage)
        return _alias_storage(clone(storage.host_storage), _get_device())

    def restore_storage(storage: Any, location: str) -> Any:
        return _alias_storage(storage, _get_device()) if location.startswith(DEVICE_TYPE) else None

    torch.UntypedStorage.clone = clone_storage
    torch.serialization.register_package(0, lambda _: None, restore_storage)


def _get_device() -> torch.device:
    return torch.device(DEVICE_TYPE, 0)


def _alias_storage(host_storage: Any, device: torch.device) -> Any:
    """A storage on `device` at the address of `host_storage`, which it keeps alive."""
    storage = torch._C._construct_storage_from_data_pointer(
        host_storage.data_ptr(), device, host_storage.nbytes()
    )
    storage.host_storage = host_storage
    return storage


def _set_storage(operator: Any, tensor: Tensor, *arguments: Any, **options: Any) -> Tensor:
    if not arguments:
        return _point_to(tensor, torch.empty(0, dtype=tensor.dtype))
    return operator.redispatch(CPU_KEYS, tensor, *arguments, **options)


def _point_to(tensor: Tensor, host_tensor: Tensor) -> Tensor:
    """Give a device tensor the memory, shape and strides of `host_tensor`."""
    storage = _alias_storage(host_tensor.untyped_storage(), _get_device())
    layout = (host_tensor.storage_offset(), host_tensor.shape, host_tensor.stride())
    set_storage = torch.ops.aten.set_.source_Storage_storage_offset
    set_storage.redispatch(CPU_KEYS, tensor, storage, *layout)
    return tensor


def _view_on_device(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_view_on_device, value))
    if not isinstance(value, Tensor):
        return value
    if value.dtype in UNSUPPORTED_DTYPES:
        raise TypeError(f"the {DEVICE_TYPE} device does not support {value.dtype}")
    return _point_to(torch._C._acc.create_empty_tensor((0,), value.dtype), value)


def _view_on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_view_on_host, value))
    if isinstance(value, torch.device):
        return CPU
    if not isinstance(value, Tensor) or value.is_cpu:
        return value
    storage = getattr(value.untyped_storage(), "host_storage", None) or torch.UntypedStorage()
    view = torch.empty(0, dtype=value.dtype, device=CPU)
    view.set_(storage, value.storage_offset(), value.shape, value.stride())
    torch._C._set_conj(view, value.is_conj())
    torch._C._set_neg(view, value.is_neg())
    return view


def _record(name: str, *, reads: int = 0, uploads: int = 0) -> None:
    for counts in _active_counts:
        counts.reads += reads
        counts.uploads += uploads
        if not name.startswith(("empty", "resize")):
            counts.operator_counts[name] += 1


def _copy(destination: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    is_upload = isinstance(source, Tensor) and source.is_cpu
    _record("copy_", reads=int(destination.is_cpu), uploads=int(is_upload))
    _view_on_host(destination).copy_(_view_on_host(source))
    return destination


def _divide(name: str, operator: Any, dividend: Any, divisor: Any) -> Any:
    """Given a scalar divisor, CUDA multiplies by its reciprocal, which rounds differently."""
    if isinstance(divisor, Tensor):
        return _run_on_host(name, operator, dividend, divisor)
    multiply = torch.ops.aten.mul_.Tensor if name == "div_" else torch.ops.aten.mul.Tensor
    reciprocal = float(torch.tensor(divisor, dtype=torch.float32).reciprocal())
    return _run_on_host(name, multiply, dividend, reciprocal)


def _run_with_autocast(name: str, operator: Any, /, *arguments: Any, **options: Any) -> Any:
    """CUDA's policy, which differs from the CPU's: it leaves an FFT in bfloat16, for example."""
    dtype = torch.get_autocast_dtype(DEVICE_TYPE)
    if PROMOTING_OPERATORS.fullmatch(name):
        dtype = (
            torch.float32
            if any(t.dtype == torch.float32 for t in _list_tensors(arguments))
            else dtype
        )
    elif not LOW_PRECISION_OPERATORS.fullmatch(name):
        dtype = torch.float32

    def cast(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cast, value))
        is_eligible = isinstance(value, Tensor) and value.is_floating_point() and not value.is_cpu
        return value.to(dtype) if is_eligible else value

    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastPrivateUse1)):
        return operator(*map(cast, arguments), **options)


@cache
def _list_parameters(operator: Any) -> tuple[list[str], list[str]]:
    """The names of all of the operator's parameters, and of those that it writes to."""
    parameters = operator._schema.arguments
    return [p.name for p in parameters], [p.name for p in parameters if p.is_write]


def _run_on_host(name: str, operator: Any, /, *arguments: Any, **options: Any) -> Any:
    parameter_names, written_names = _list_parameters(operator)
    operands = dict(zip(parameter_names, arguments, strict=False)) | options
    _check_operands(name, operands, written_names)
    indices = _list_tensors(operands.get("indices")) if name in INDEXING_OPERATORS else []
    upload_count = sum(index.is_cpu and index.ndim > 0 for index in indices)
    _record(name, reads=_count_reads(name, operator, operands), uploads=upload_count)
    host_operands = {key: _view_on_host(value) for key, value in operands.items()}
    host_arguments = list(host_operands.values())[: len(arguments)]
    with torch._C._DisableAutocast():
        kernel = _resolve_overload(operator, operands)
        output = kernel(*host_arguments, **{key: host_operands[key] for key in options})
    written_tensors = {}
    for key in operands.keys() & written_names:
        pairs = zip(_list_tensors(operands[key]), _list_tensors(host_operands[key]), strict=True)
        for tensor, view in pairs:
            written_tensors[id(view)] = tensor
            if (tensor.shape, tensor.stride()) != (view.shape, view.stride()):
                _point_to(tensor, view)

    def convert(value: Any) -> Any:
        is_written = id(value) in written_tensors
        return written_tensors[id(value)] if is_written else _view_on_device(value)

    return tuple(map(convert, output)) if isinstance(output, tuple) else convert(output)


def _resolve_overload(operator: Any, operands: dict[str, Any]) -> Any:
    """A scalar operand arrives as a Python number, which most `Tensor` overloads reject."""
    has_number = any(isinstance(operands.get(key), int | float) for key in ("self", "other"))
    return operator.overloadpacket if has_number else operator


def _list_tensors(value: Any) -> list[Tensor]:
    values = value if isinstance(value, list | tuple) else [value]
    return [item for item in values if isinstance(item, Tensor)]


def _check_operands(name: str, operands: dict[str, Any], written_names: list[str]) -> None:
    for key, value in operands.items():
        if isinstance(value, torch.Generator):
            raise RuntimeError(f"{name}: expected a {DEVICE_TYPE} generator, got a CPU generator")
        if key == "indices" and name in INDEXING_OPERATORS:
            continue
        is_factor = name in FLOATING_POINT_OPERATORS and isinstance(value, Tensor)
        if is_factor and not (value.is_floating_point() or value.is_complex()):
            raise RuntimeError(f"{name} is not implemented for {value.dtype}")
        allows_scalar = key not in written_names and not isinstance(value, list | tuple)
        for tensor in _list_tensors(value):
            if tensor.is_cpu and not (allows_scalar and tensor.ndim == 0):
                raise RuntimeError(
                    f"{name}: expected all tensors to be on the same device, but `{key}` is on "
                    f"the CPU and another operand is on the {DEVICE_TYPE} device"
                )


def _count_reads(name: str, operator: Any, operands: dict[str, Any]) -> int:
    """How many times CUDA's kernel would make the host wait for the device."""
    if name in INDEXING_OPERATORS:
        indices = _list_tensors(operands["indices"])
        mask_count = sum(index.dtype == torch.bool and not index.is_cpu for index in indices)
        # `tensor[mask] = scalar` is a `masked_fill_`.
        is_fill = len(indices) == 1 and "values" in operands and operands["values"].ndim == 0
        return 0 if is_fill else mask_count
    if operands.get("output_size") is not None:
        return 0
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return int(name in SYNCHRONIZING_OPERATORS or not tags.isdisjoint(operator.tags))
