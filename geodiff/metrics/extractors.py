"""Pretrained networks that turn images into the features that a Frechet distance compares."""

import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from ..extras import optional

Extractor = Callable[[Tensor], Tensor]
"""From (rows, channels, height, width) images between 0 and 1, to (rows, features)."""

_NAMED = {"dinov2": "facebook/dinov2-small", "inception_v3": "timm/inception_v3.tv_in1k"}
_IMAGENET = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "input_size": (3, 224, 224),
}


@cache
def extractor(name: str | os.PathLike[str], *, size: int | None = None) -> Extractor:
    """The pooled features of a pretrained network, on the device of the images that it is given.

    Args:
        name: "dinov2" or "inception_v3"; a name on the Hugging Face hub; or a transformers folder.
            Names that start with "timm/" load through timm. Others get ImageNet's normalisation.
        size: The side that images are resized to, if not the network's own. Smaller is quicker.
    """
    source = _NAMED.get(str(name), str(name))
    through_timm = source.startswith("timm/")
    library = optional("timm", "timm") if through_timm else optional("transformers", "pretrained")
    if through_timm:
        network = library.create_model(f"hf-hub:{source}", pretrained=True, num_classes=0).eval()
    else:
        network = library.AutoModel.from_pretrained(source).eval()
    config = network.pretrained_cfg if through_timm else _IMAGENET
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))

    def features(images: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise ValueError(f"{name} takes grey or RGB images, got {images.shape[1]} channels")
        side = size or int(config["input_size"][-1])
        resized = functional.interpolate(images, side, mode="bicubic", antialias=True)
        output = network.to(images.device)((resized - mean.to(images)) / std.to(images))
        return output if through_timm else output.pooler_output.flatten(1)

    return features
