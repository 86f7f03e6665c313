"""The C model of split rounding against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from gradsan.core import model
from gradsan.core.native import NativeError

EXACT = 8  # GS_MODEL_EXACT: nothing is rounded anywhere


def draw(offset, kernel=3):
    torch.manual_seed(0)
    x = torch.randn(4, 5, 7, 6)
    weight = 0.3 * torch.randn(8, 5, kernel, kernel)
    return x, weight, torch.randn(8) + offset, torch.randint(0, 8 * 7 * 6, (4,))


def modelled(tensors, policy):
    x, weight, *_ = tensors
    batch, in_channels, height, width = x.shape
    sizes = batch, in_channels, len(weight), height, width, weight.shape[-1]
    problem = model.Problem(*(tensor.data_ptr() for tensor in tensors), *sizes)
    result = model.gradients(problem, policy)
    return torch.frombuffer(result.weight + result.bias, dtype=torch.float64), result.loss


def convolve(x, weight, bias, dtype):
    """The parameters as leaves, the convolution, and the bias ready to be added to it."""
    leaves = [parameter.to(dtype).requires_grad_() for parameter in (weight, bias)]
    return leaves, F.conv2d(x.to(dtype), leaves[0], padding="same"), leaves[1][:, None, None]


def distance(value, gradients):
    reference = torch.cat([gradient.flatten() for gradient in gradients]).double()
    return float((value - reference).norm() / reference.norm())


@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize(
    ("policy", "dtype", "tolerance"),
    [(EXACT, torch.float64, 1e-10), (model.EAGER, torch.bfloat16, 2**-8)],
)
def test_matches_autograd(policy, dtype, tolerance, kernel):
    x, weight, bias, targets = tensors = draw(1000, kernel)
    leaves, product, bias = convolve(x, weight, bias, dtype)
    loss = F.cross_entropy((product + bias).flatten(1).double(), targets)
    gradient, model_loss = modelled(tensors, policy)
    assert model_loss == pytest.approx(loss.item(), rel=tolerance)
    assert distance(gradient, torch.autograd.grad(loss, leaves)) < tolerance


@pytest.mark.parametrize("policy", model.POLICIES)
def test_one_policy_alone_matches_its_arithmetic_in_pytorch(policy):
    x, weight, bias, targets = tensors = draw(1000)
    leaves, product, bias = convolve(x, weight, bias, torch.bfloat16)
    rounded = (product + bias).flatten(1)
    unrounded = (product.float() + bias.float()).flatten(1)
    for_maximum, for_sum, for_backward = (
        rounded.float() if policy & flag else unrounded
        for flag in (model.ROUNDED_MAXIMUM, model.ROUNDED_LOG_SUM, model.ROUNDED_BACKWARD)
    )
    log_sum = (for_sum - for_sum.amax(1, keepdim=True)).logsumexp(1, keepdim=True)
    probabilities = (for_backward - for_maximum.amax(1, keepdim=True) - log_sum).exp()
    tangent = (probabilities - F.one_hot(targets, rounded.shape[1])) / len(x)
    expected = torch.autograd.grad(rounded, leaves, tangent.bfloat16())
    errors = [distance(modelled(tensors, other)[0], expected) for other in model.POLICIES]
    assert [other for other in model.POLICIES if errors[other] < 0.01] == [policy]


def test_policies_have_their_own_names():
    assert len({model.policy_name(policy) for policy in model.POLICIES}) == 8
    assert model.policy_name(model.ROUNDED_BACKWARD) == "backward rounded"
    with pytest.raises(ValueError, match="policy 8"):
        model.policy_name(8)


def test_an_even_kernel_is_refused():
    with pytest.raises(NativeError, match="odd kernel"):
        modelled(draw(0, kernel=2), model.EAGER)
