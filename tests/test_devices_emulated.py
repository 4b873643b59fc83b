"""The device refuses planted faults, and `HostWaits` counts planted waits.

With `--device cuda`, the same tests show that the stand-in's rules are CUDA's.
"""

import copy

import kinds
import pytest
import torch
from waits import HostWaits

import geodiff as gd

FAULTS = {
    "sum": lambda x: x + torch.ones(3),
    "scalar of the device": lambda x: x[0] * torch.ones(3),
    "into a scalar of the CPU": lambda x: torch.zeros(()).add_(x[0]),
    "cat": lambda x: torch.cat([x, torch.ones(3)]),
    "matmul": lambda x: torch.ones(3, 3) @ x,
    "where": lambda x: x.where(torch.ones(3) > 0, 0),
    "index into the CPU": lambda x: torch.ones(3)[x.long()],
    "mask into the CPU": lambda x: torch.ones(3)[x > 0],
    "gather": lambda x: x.gather(0, torch.arange(2)),
    "assignment": lambda x: x.__setitem__(torch.arange(2), torch.ones(2)),
    "generator of the CPU": lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    "generator of the device": lambda x: torch.rand(3, generator=torch.Generator(x.device)),
    "state of the CPU": lambda x: torch.Generator(x.device).set_state(torch.get_rng_state()),
    "numpy": lambda x: x.numpy(),
}
WAITS = {
    "item": lambda x: x[0].item(),
    "bool": lambda x: bool(x.any()),
    "equal": lambda x: torch.equal(x, x),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "unique": lambda x: x.unique(),
    "repeats": lambda x: x.repeat_interleave(x.long()),
    "cholesky": lambda x: torch.linalg.cholesky((x + 1).diag()),
}
COPIES = {
    "tolist": lambda x: x.tolist(),
    "download": lambda x: x.cpu(),
    "upload": lambda x: torch.ones(3).to(x),
    "constant": lambda x: x.new_tensor([1, 2]),
    "indices of the CPU": lambda x: x[torch.arange(2)],
}


@pytest.fixture
def x(device):
    return torch.arange(3.0, device=device)


@pytest.mark.parametrize("fault", FAULTS)
def test_mixing_devices_is_refused(fault, x, second_device):
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|state"):
        FAULTS[fault](x)


def test_what_cuda_allows_is_allowed(x):
    assert (x * torch.tensor(2.0))[torch.tensor([2, 1])].tolist() == [4, 2]
    assert torch.zeros(3).copy_(x).tolist() == [0, 1, 2]
    twin = copy.deepcopy(x)
    x[1:].copy_(torch.tensor([5, 6]))
    assert (x.tolist(), twin.tolist(), twin.device) == ([0, 5, 6], [0, 1, 2], x.device)


def test_a_module_keeps_its_parameters_as_it_moves(x):
    layer = torch.nn.Linear(3, 1)
    weight = layer.weight
    layer.to(x.device)(x).backward()
    assert weight.grad.tolist() == [[0, 1, 2]]


def test_the_device_has_random_streams_of_its_own(second_device):
    def draw(device):
        return torch.rand(4, device=device, generator=torch.Generator(device).manual_seed(0))

    assert draw(second_device).tolist() == draw(second_device).tolist() != draw("cpu").tolist()
    before = torch.get_rng_state()
    assert not torch.equal(*(torch.rand(4, device=second_device) for _ in range(2)))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_fault_planted_in_a_domain_fails_a_fit(second_device):
    class Forgetful(gd.Sphere):
        def tangent_at(self, state, v):
            return super().tangent_at(state, v) * torch.ones(3)

    model = gd.ScoreModel(Forgetful(2), network=kinds.POINTS)
    data, options = model.domain.sample_uniform(60), kinds.OPTIONS | {"steps": 1}
    gd.fit(model, data, **options)
    with pytest.raises(RuntimeError, match="same device"):
        gd.fit(model, data, **options | {"device": second_device})


@pytest.mark.parametrize("wait", WAITS | COPIES)
def test_each_wait_is_counted_once(wait, x):
    with HostWaits() as waits:
        (WAITS | COPIES)[wait](x)
    assert waits.count == (wait in WAITS or not x.is_cpu)


def test_work_that_is_only_queued_is_not_counted(x):
    with HostWaits() as waits:
        x[x > 1] = 0
        x.repeat_interleave(x.long(), output_size=1)
        torch.linalg.cholesky_ex((x + 1).diag())
        x[x.argsort()].where(x > 0, torch.tensor(1.0))
    assert waits.count == 0


def test_the_hosts_own_reads_are_no_waits_for_a_second_device(x, second_device):
    with HostWaits() as waits:
        x * torch.ones(3).sum().item()
    assert waits.count == 0
