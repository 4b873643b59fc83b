"""Networks whose equivariant maps come from escnn.

They keep only its bases, as plain tensors. Its own layers cache their filters in eval mode, change
their state's keys with the mode and cannot be pickled, none of which then matters.
"""

import warnings
from functools import cache

import torch
from torch import Tensor, nn

from ..groups import SO2, SO3, SymmetryGroup, to_escnn
from ..groups.conversion import import_escnn, matrices_of, plane_of
from .layers import GroupConv, drawn
from .unet import UNet
from .vector_network import VectorNetwork

_FREQUENCIES = (0, 1, 2)
_CHANNELS, _LAYERS = 8, 2


class _SteerableConv(GroupConv):
    """Its kernel is a sum over escnn's basis of smooth equivariant ones."""

    basis: Tensor

    def __init__(
        self,
        fields: tuple[int, int],
        regular: tuple[bool, bool],
        size: int,
        group: SymmetryGroup | None,
        generator: torch.Generator | None,
    ) -> None:
        if group is None:
            raise ValueError("a SteerableUNet needs a group")
        super().__init__(fields, regular, size, group, None)
        basis = _kernel_basis(tuple(group.matrices.flatten().tolist()), regular, size)
        self.register_buffer("basis", basis.clone(), persistent=False)
        inputs = fields[0] * len(basis) // 3 + 1
        self.weight = drawn((*fields[::-1], len(basis), 1), inputs, generator)

    def kernel(self) -> Tensor:
        kernel = torch.einsum("oib,bghyx->ogihyx", self.weight[..., 0], self.basis)
        return kernel.flatten(2, 3).flatten(0, 1)


@cache
def _kernel_basis(entries: tuple[float, ...], regular: tuple[bool, bool], size: int) -> Tensor:
    """(kernels, output channels, input channels, size, size), in our order of the elements."""
    group, layers = SymmetryGroup(torch.tensor(entries).view(-1, 2, 2)), import_escnn().nn
    plane = plane_of(group)
    kinds = [plane.regular_repr if each else plane.trivial_repr for each in regular]
    with warnings.catch_warnings(action="ignore"):  # of deprecations in torch, inside escnn
        conv = layers.R2Conv(
            *(layers.FieldType(plane, [kind]) for kind in kinds), size, bias=False, initialize=False
        )
        basis = torch.stack([conv.basisexpansion(w) for w in torch.eye(len(conv.weights))])
    theirs = matrices_of(plane.basespace_action).flatten(1)
    order = torch.cdist(group.matrices.flatten(1), theirs).argmin(1)
    inputs, outputs = (order if each else [0] for each in regular)
    basis = basis[:, outputs][:, :, inputs].unflatten(3, (size, size))
    return basis / basis.square().sum((2, 3, 4), keepdim=True).mean(1, keepdim=True).sqrt()


class SteerableUNet(UNet):
    """A `UNet` on regular representations, with escnn's steerable kernels."""

    convolution = _SteerableConv

    @torch.no_grad()
    def export(self) -> UNet:
        """The same function as a `UNet`, which needs no escnn and is as equivariant."""
        state = self.state_dict()
        for name, layer in self.named_modules():
            if isinstance(layer, _SteerableConv):
                assert self.group is not None
                step = layer.field_sizes[1]
                state[f"{name}.weight"] = layer.kernel()[self.group.identity % step :: step]
        plain = UNet(**self.settings()).to(self.spread)
        plain.load_state_dict(state)
        return plain.train(self.training)


class SteerableVectorNetwork(VectorNetwork):
    """A `VectorNetwork` whose extra vectors come from layers of Clebsch-Gordan products.

    Its features hold escnn's irreducible representations up to frequency 2.
    """

    couplings: Tensor
    embedding: Tensor
    degrees: Tensor

    def _prepare_products(self, given: int, size: int, generator: torch.Generator) -> int:
        tables = dict(zip(("couplings", "embedding", "degrees"), _couplings(size), strict=True))
        for name, table in tables.items():
            self.register_buffer(name, table.clone(), persistent=False)
        self.lift = drawn((_CHANNELS, given), given, generator)
        shape = (len(_FREQUENCIES), 2 * _CHANNELS, _CHANNELS)
        self.mixes = nn.ParameterList(drawn(shape, _CHANNELS, generator) for _ in range(_LAYERS))
        self.paths = drawn((_LAYERS, _CHANNELS, len(self.couplings)), 3, generator)
        return _CHANNELS

    def _products(self, vectors: Tensor) -> Tensor:
        hidden = self.lift @ vectors @ self.embedding + (self.degrees == 0)
        for mix, paths in zip(self.mixes, self.paths, strict=True):
            left, right = torch.einsum("doc,ncd->nod", mix[self.degrees], hidden).chunk(2, 1)
            pairs = (left[..., None] * right[..., None, :]).flatten(2)
            product = torch.einsum("ncq,cqd->ncd", pairs, torch.tensordot(paths, self.couplings, 1))
            hidden = hidden + product / (1 + product.square().mean(2, keepdim=True)).sqrt()
        return hidden @ self.embedding.T


@cache
def _couplings(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each equivariant bilinear map of features; vectors as features; each feature's frequency."""
    standard = to_escnn(SO3() if size == 3 else SO2())
    group = standard.group
    degrees = torch.tensor([j for j in _FREQUENCIES for _ in range(group.irrep(j).size)])
    blocks, maps = [(degrees == j).nonzero()[:, 0] for j in _FREQUENCIES], []
    for m, n, j in torch.cartesian_prod(*[torch.tensor(_FREQUENCIES)] * 3).tolist():
        coefficients = torch.tensor(group._clebsh_gordan_coeff(m, n, j)).float()
        # Features of the plane also commute with a quarter turn, which tells left from right.
        for each in coefficients.unbind(2):
            for twist in torch.tensor(group.irrep(j).endomorphism_basis()).float():
                whole = torch.zeros(3 * [len(degrees)])
                whole[blocks[m][:, None, None], blocks[n][:, None], blocks[j]] = each @ twist
                maps.append(whole.flatten(0, 1))
    embedding = torch.zeros(size, len(degrees))
    embedding[:, blocks[1]] = torch.tensor(standard.change_of_basis).float()
    return torch.stack(maps), embedding, degrees
