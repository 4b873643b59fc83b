"""Networks. Any module that maps (x, sigma) or (x, sigma, condition) to sigma x score will do."""

from .autoencoders import Autoencoder, PretrainedAutoencoder, SmallAutoencoder
from .denoiser import Denoiser, Preconditioned
from .network import Network
from .paths import PathNetwork, TemporalUNet
from .point_network import PointNetwork
from .pretrained import DiffusersDenoiser
from .steerable import SteerableUNet, SteerableVectorNetwork
from .unet import UNet
from .vector_network import VectorNetwork

__all__ = [
    "Autoencoder",
    "Denoiser",
    "DiffusersDenoiser",
    "Network",
    "PathNetwork",
    "PointNetwork",
    "Preconditioned",
    "PretrainedAutoencoder",
    "SmallAutoencoder",
    "SteerableUNet",
    "SteerableVectorNetwork",
    "TemporalUNet",
    "UNet",
    "VectorNetwork",
]
