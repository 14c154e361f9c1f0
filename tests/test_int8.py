"""Products in 8 bits, against plain ones in fp32."""

import pytest
import torch

from simulagents import InputError, Options
from simulagents.models import hardware
from simulagents.models.packing import packed

pytestmark = pytest.mark.skipif(not hardware.cpu_is_x86(), reason="int8 needs an x86 CPU")


@pytest.fixture(params=[True, False], ids=["bias", "no bias"])
def linear(request):
    torch.manual_seed(0)
    return torch.nn.Linear(256, 96, bias=request.param).requires_grad_(False)


def errors(ours, exact):
    return (ours - exact).norm(dim=-1) / exact.norm(dim=-1)


def test_neither_a_loud_channel_nor_a_loud_token_drowns_the_others(linear):
    inputs = torch.randn(2, 9, 256)
    inputs[..., 7], linear.weight[:, 7] = 60, 0  # without the rotation, the rest would be rounded to about 1
    inputs[0, 3] *= 1000
    assert 0 < errors(packed(linear, int8=True)(inputs), linear(inputs)).max() < 0.12


def test_the_largest_integers_do_not_overflow(linear):
    """Each token is a row of the weights, so all its products have one sign."""
    linear.weight.zero_()[:, ::32] = 1  # the rotation makes all of a block as large
    inputs = linear.weight[:4] * torch.tensor([[1], [-1], [3], [-3]])
    assert errors(packed(linear, int8=True)(inputs), linear(inputs)).max() < 1e-3


def test_a_token_gets_the_same_in_any_company_and_silence_gets_the_bias(linear):
    layer, inputs = packed(linear, int8=True), torch.randn(20, 256) * torch.logspace(-3, 3, 20)[:, None]
    torch.testing.assert_close(torch.cat([layer(row) for row in inputs.split(1)]), layer(inputs))
    torch.testing.assert_close(layer(torch.zeros(1, 256)), linear(torch.zeros(1, 256)))


def test_nan_is_passed_on_so_that_the_search_can_refuse_it(linear):
    assert packed(linear, int8=True)(torch.full((1, 256), torch.nan)).isnan().all()


def test_gradients_pass_through(linear):
    inputs = torch.randn(3, 256, requires_grad=True)
    (ours,), (exact,) = (torch.autograd.grad(layer(inputs).sum(), inputs) for layer in (packed(linear, True), linear))
    assert errors(ours, exact).max() < 0.02


def test_a_width_that_is_no_multiple_of_the_block_stays_exact():
    linear, inputs = torch.nn.Linear(40, 8).requires_grad_(False), torch.randn(3, 40)
    torch.testing.assert_close(packed(linear, int8=True)(inputs), linear(inputs))


def test_on_other_processors_it_is_not_the_default_and_is_refused(monkeypatch):
    on_a_cpu = Options(device="cpu")
    assert hardware.choose_hardware(on_a_cpu, {"cpu": "int8"}).precision == "int8"
    assert hardware.choose_hardware(on_a_cpu.replace(exact=True), {"cpu": "int8"}).precision == "fp32"
    monkeypatch.setattr(hardware, "cpu_is_x86", lambda: False)
    assert hardware.choose_hardware(on_a_cpu, {"cpu": "int8"}).precision == "fp32"
    with pytest.raises(InputError, match="x86"):
        hardware.choose_hardware(on_a_cpu.replace(precision="int8"), {"cpu": "fp32"})
