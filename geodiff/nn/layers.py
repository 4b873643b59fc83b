"""Layers that draw their weights from a given generator, and leave torch's global one alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..groups import PixelAction, SymmetryGroup

NOISE_WAVES = 8


def drawn(shape: tuple[int, ...], inputs: int, generator: torch.Generator | None) -> nn.Parameter:
    """Weights for a layer with this many inputs, or zeros without a generator."""
    weight = torch.zeros(shape)
    if generator is not None:
        weight.uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
    return nn.Parameter(weight)


def linear(inputs: int, outputs: int, generator: torch.Generator | None) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, device="meta")
    layer.weight, layer.bias = (
        drawn((outputs, inputs), inputs, generator),
        drawn((outputs,), 1, None),
    )
    return layer


def noise_waves(sigma: Tensor) -> Tensor:
    """Sines and cosines of log sigma: (2 x NOISE_WAVES, rows)."""
    phase = sigma.log() * torch.arange(1, NOISE_WAVES + 1, device=sigma.device)[:, None] / 4
    return torch.cat([phase.sin(), phase.cos()])


class GroupConv(nn.Module):
    """A convolution that commutes with a group's action on pixels. With no group, a plain one.

    Channels come in fields. A plain field is one picture. A regular field is one picture for each
    element of the group, which permutes them as it turns them; `order` channels in a row.

    Args:
        fields: How many go in, and how many come out.
        regular: Whether those that go in are regular, and whether those that come out are.
    """

    places: Tensor

    def __init__(
        self,
        fields: tuple[int, int],
        regular: tuple[bool, bool],
        size: int,
        group: SymmetryGroup | None,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.fields, self.size = fields, size
        self.order = 1 if group is None else len(group.matrices)
        self.field_sizes = [self.order if each else 1 for each in regular]
        inputs = fields[0] * self.field_sizes[0]
        self.weight = drawn((fields[1], inputs, size, size), inputs * size**2 // 3 + 1, generator)
        self.bias = drawn(fields[1:], 1, None)
        if group is not None:
            self.register_buffer(
                "places", _turned_places(group, size, regular[0]), persistent=False
            )

    def kernel(self) -> Tensor:
        """The weight in every orientation; or for plain outputs, the mean of those."""
        if self.order == 1:
            return self.weight
        turned = self.weight.view(*self.fields[::-1], -1).index_select(2, self.places)
        turned = turned.unflatten(2, (self.order, -1)).transpose(1, 2)
        turned = turned.mean(1) if self.field_sizes[1] == 1 else turned
        return turned.reshape(-1, *self.weight.shape[1:])

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias.repeat_interleave(self.field_sizes[1])
        kernel = self.kernel().contiguous(memory_format=torch.channels_last)
        return functional.conv2d(x, kernel, bias, padding=self.size // 2)


def _turned_places(group: SymmetryGroup, size: int, regular: bool) -> Tensor:
    """For each element g, where in a field's weight its turned copy finds each entry."""
    pixels = PixelAction(group, size, size).sources
    if not regular:
        return pixels.flatten()
    matrices = group.matrices
    quotients = (matrices.mT[:, None] @ matrices).flatten(2)  # g^-1 h
    channels = torch.cdist(quotients, matrices.flatten(1)[None]).argmin(2)
    return (channels[:, :, None] * size**2 + pixels[:, None]).flatten()
