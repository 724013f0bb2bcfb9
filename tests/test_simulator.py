"""The simulated device rejects what CUDA or MPS rejects, and counts what they would transfer."""

import copy
import io

import numpy as np
import pytest
import torch

from advbench.images.conversion import dequantize
from tests import helpers
from tests.simulated_device import DEVICE_TYPE, count_transfers, run_in_simulator


def evaluate_expression(expression):
    """The reads, uploads and operations of `expression`, in which `x` is on the device."""
    names = {"torch": torch, "np": np, "device": DEVICE_TYPE, "host": torch.ones(4, 3)}
    names["x"] = torch.arange(12.0, device=DEVICE_TYPE).view(4, 3)
    with count_transfers() as counts:
        exec(expression, names)
    return counts.reads, counts.uploads, counts.operations


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x + host", "same device"),
        ("host.add_(x)", "same device"),
        ("torch.cat([x, host])", "same device"),
        ("torch.tensor(1.0).add_(x.sum())", "same device"),
        ("host[x[:, 0] > 0]", "same device"),
        ("x[torch.tensor([0])] = host[:1]", "same device"),
        ("x.index_select(0, torch.tensor([0]))", "same device"),
        ("torch.nn.Conv1d(4, 1, 1)(x)", "same device|should be the same"),
        ("x.long() @ x.long().T", "not implemented"),
        ("with torch.autocast(device, torch.bfloat16): torch.fft.rfft(x @ x.T)", "BFloat16"),
        ("x.numpy()", "to numpy"),
        ("np.asarray(x)", "to numpy"),
        ("x.double()", "float64"),
        ("x.sum(dtype=torch.float64)", "float64"),
        ("torch.from_numpy(np.ones(3)).to(device)", "float64"),
        ("torch.rand(3, device=device, generator=torch.Generator())", "CPU generator"),
    ],
)
def test_invalid_device_code_raises(expression, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        run_in_simulator(evaluate_expression, expression)


@pytest.mark.parametrize(
    ("expression", "reads", "uploads"),
    [
        ("x * 2 + torch.tensor(1.0, dtype=torch.float64)", 0, 0),
        ("torch.where(x > 0, x, 0.0)[1:].T", 0, 0),
        ("x[x[:, 0].argsort()]", 0, 0),
        ("(x.long() % 2 & 1) >> 1, 2 % x, x // 2", 0, 0),
        ("x[x > 5] = 0", 0, 0),
        ("x.sum().item()", 1, 0),
        ("bool(x.any())", 1, 0),
        ("x.tolist()", 1, 0),
        ("x.cpu()", 1, 0),
        ("torch.equal(x, x)", 1, 0),
        ("x.nonzero()", 1, 0),
        ("x.unique()", 1, 0),
        ("x.masked_select(x > 5)", 1, 0),
        ("x[x > 5]", 1, 0),
        ("x[x[:, 0] > 5] = x[0] + 1", 1, 0),
        ("host.to(device)", 0, 1),
        ("x.copy_(host)", 0, 1),
        ("torch.tensor([1, 2], device=device)", 0, 1),
        ("x[torch.tensor([0, 1])]", 0, 1),
        ("x[[0, 1]]", 0, 1),
    ],
)
def test_transfers_are_counted(expression, reads, uploads):
    assert run_in_simulator(evaluate_expression, expression)[:2] == (reads, uploads)


def test_operations_exclude_views_and_the_host():
    assert run_in_simulator(evaluate_expression, "(x[1:].T + 1).sin(); host + 1") == (0, 0, 2)


def test_autocast_follows_cuda():
    def list_dtypes():
        x = torch.ones(2, 2, device=DEVICE_TYPE)
        with torch.autocast(DEVICE_TYPE, torch.bfloat16):
            product = x @ x
            outputs = (product, product.relu(), product.softmax(1), product[0].dot(x[0]))
        return [output.dtype for output in outputs]

    assert run_in_simulator(list_dtypes) == 2 * [torch.bfloat16] + 2 * [torch.float32]


def test_a_scalar_divisor_rounds_differently_but_not_in_dequantize():
    def divide():
        values = torch.arange(256, dtype=torch.uint8, device=DEVICE_TYPE)
        return (values / 255).cpu(), dequantize(values).cpu()

    quotients, dequantized = run_in_simulator(divide)
    assert torch.equal(dequantized, torch.arange(256) / 255)
    assert not torch.equal(quotients, dequantized)
    torch.testing.assert_close(quotients, dequantized)


def train_and_reload(device):
    model = copy.deepcopy(helpers.build_cnn().to(device)).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.rand(4, 3, 16, 16, device=device)).logsumexp(1).mean().backward()
        optimizer.step()
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    state = torch.load(file, weights_only=True)
    assert {tensor.device.type for tensor in state.values()} == {device}
    return {name: tensor.cpu() for name, tensor in state.items()}


def test_training_and_serialization_match_the_cpu():
    actual = run_in_simulator(train_and_reload, DEVICE_TYPE)
    torch.testing.assert_close(actual, train_and_reload("cpu"))


def test_the_device_is_not_registered_in_the_test_process():
    run_in_simulator(evaluate_expression, "x")
    assert not hasattr(torch, DEVICE_TYPE)
