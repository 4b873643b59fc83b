"""A stand-in for a GPU: a second device, "emulated", that computes on the CPU.

It refuses what CUDA refuses: operations that mix its tensors or generators with the CPU's, and
`.numpy()`. As on CUDA, a seed gives other draws than on the CPU, and autocast has its own switch.
It says nothing of speed, of memory, or of the numerics of CUDA's kernels.

Importing this module registers the device for the whole process, as torch's PrivateUse1 back end.
Its tensors are plain ones, whose storage holds a CPU's storage as `host`. So views, autograd and
`Module.to` are torch's own, and each kernel is the CPU's, run on aliases of its arguments.
"""

import functools
import threading
import weakref

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import backend_registration

NAME = "emulated"
_HostGenerator, _CPU = torch.Generator, torch.device("cpu")
_STREAM = 0x5EED  # sets the device's draws apart from the CPU's
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
_COPIES = {"copy_", "_to_copy"}
# The part of CUDA's autocast policy that networks meet.
_AUTOCAST_DOWN = (
    "addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input einsum linear "
    "matmul mm mv scaled_dot_product_attention"
)
_AUTOCAST_UP = (
    "cumsum exp expm1 group_norm layer_norm log log1p log_softmax.int logsumexp "
    "pow.Tensor_Scalar reciprocal rsqrt softmax.int softplus sum sum.dim_IntList"
)

_generators = weakref.WeakValueDictionary()  # by address, as kernels get other Python objects
_thread = threading.local()


class _AnyGenerator(type(_HostGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):
    """Replaces `torch.Generator`, which a back end in Python cannot extend."""

    def __new__(cls, device="cpu"):
        if torch.device(device).type != NAME:
            return _HostGenerator(device)
        self = super().__new__(cls)
        _generators[self._cdata] = self
        return self

    @property
    def device(self):
        return DEVICE

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ _STREAM)

    def initial_seed(self):
        return super().initial_seed() ^ _STREAM

    def get_state(self):
        """One byte longer than a CPU's, so that neither takes the other's."""
        return torch.cat([super().get_state(), torch.zeros(1, dtype=torch.uint8)])

    def set_state(self, state):
        return super().set_state(state[:-1].clone())


class _Module(backend_registration._DummyBackendModule):
    """`torch.emulated`, the counterpart of `torch.cuda`."""

    @functools.cached_property
    def default_generators(self):
        return (Generator(NAME),)

    def manual_seed_all(self, seed):
        self.default_generators[0].manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.default_generators[0].get_state()

    def set_rng_state(self, state, device=None):
        self.default_generators[0].set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def synchronize(self, device=None):
        pass


backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
DEVICE = torch.device(NAME, 0)
_CPU_KERNEL = DispatchKeySet(DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset


def _storage_around(host):
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), DEVICE, host.nbytes())
    storage.host = host
    return storage


def _on_host(tensor):
    """A CPU tensor that shares the memory of one on the device."""
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    alias = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().host, *geometry)
    alias = alias.conj() if tensor.is_conj() else alias
    return alias._neg_view() if tensor.is_neg() else alias


def _point_at(tensor, alias):
    storage = _storage_around(alias.untyped_storage())
    geometry = alias.storage_offset(), alias.shape, alias.stride()
    _SET.redispatch(_CPU_KERNEL, tensor, storage, *geometry)
    return tensor


def _on_device(result):
    if isinstance(result, list | tuple):
        return type(result)(map(_on_device, result))
    if not isinstance(result, Tensor):
        return result
    if result._is_zerotensor():  # it has no storage
        result = torch.zeros(result.shape, dtype=result.dtype)
    empty = torch._C._acc.create_empty_tensor((0,), result.dtype)
    return _point_at(empty, result.resolve_conj().resolve_neg())


def _kernel(op):
    """The CPU's kernel, behind CUDA's checks."""
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    names = [each.name for each in arguments]
    written = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}

    def run(*args, **kwargs):
        changed = []

        def unwrap(key, value):
            if isinstance(value, Tensor):
                if not value.is_cpu:
                    alias = _on_host(value)
                    if key in written:
                        changed.append((value, alias, alias.shape, alias.stride()))
                    return alias
                scalar = value.ndim == 0 and key not in written
                if not (scalar or name in _COPIES or (key == "indices" and indexes)):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, {DEVICE} and cpu! (argument {key} of {op})"
                    )
            elif isinstance(value, list | tuple):
                return [unwrap(key, each) for each in value]
            elif isinstance(value, torch.device):
                return _CPU
            elif isinstance(value, _HostGenerator) and value._cdata not in _generators:
                raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
            return value

        leaves = kwargs.get("device") == _CPU
        args = [unwrap(*each) for each in zip(names, args, strict=False)]
        kwargs = {key: unwrap(key, value) for key, value in kwargs.items()}
        _thread.computing = True
        try:
            result = _drawing(op, args, kwargs) if draws else op(*args, **kwargs)
        finally:
            _thread.computing = False
        for tensor, alias, *geometry in changed:
            if [alias.shape, alias.stride()] != geometry:  # resized, as `out=` may be
                _point_at(tensor, alias)
        if not returns_arguments:
            return result if leaves else _on_device(result)
        if not changed:  # a copy into the CPU's memory
            return result
        return changed[0][0] if isinstance(result, Tensor) else tuple(each[0] for each in changed)

    indexes, draws = name in _TAKE_CPU_INDICES, torch.Tag.nondeterministic_seeded in op.tags
    returns_arguments = any(each.alias_info for each in op._schema.returns)
    return run


def _drawing(op, args, kwargs):
    """Run an operation with the device's default generator in the place of the CPU's."""
    own, host = torch.emulated.default_generators[0], torch.default_generator
    before = host.get_state()
    host.set_state(_HostGenerator.get_state(own))
    try:
        return op(*args, **kwargs)
    finally:
        _HostGenerator.set_state(own, host.get_state())
        host.set_state(before)


def _checking_generator(op):
    """Refuse the device's generators in the CPU's kernels."""

    def run(keys, *args, **kwargs):
        keys = keys.remove(DispatchKey.BackendSelect)
        if keys.highestPriorityTypeId() == DispatchKey.CPU and not getattr(_thread, "computing", 0):
            given = (each for each in (*args, *kwargs.values()) if isinstance(each, _HostGenerator))
            if any(each._cdata in _generators for each in given):
                raise RuntimeError(f"Expected a 'cpu' device type for generator but found '{NAME}'")
        return op.redispatch(keys, *args, **kwargs)

    return run


def _autocasting(op, down):
    def cast(value):
        if isinstance(value, list | tuple):
            return [cast(each) for each in value]
        floating = isinstance(value, Tensor) and value.is_floating_point()
        if not floating or value.is_cpu or value.dtype == torch.float64:
            return value
        return value.to(torch.get_autocast_dtype(NAME) if down else torch.float32)

    def run(*args, **kwargs):
        with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastPrivateUse1)):
            return op(*cast(args), **kwargs)

    return run


def _operation(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _register():
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
        explicit = has("CompositeExplicitAutograd") or has("CompositeExplicitAutogradNonFunctional")
        if space != "aten" or not (has("CPU") or explicit):
            continue
        op = _operation(name)
        reshapes = torch.Tag.inplace_view in op.tags and not name.startswith("resize")
        if op.is_view or reshapes or name in ("_unsafe_view", "is_set_to"):
            if has("CPU"):  # these touch no values, so the CPU's kernel serves as it is
                kernels.impl(op, functools.partial(op.redispatch, _CPU_KERNEL), "PrivateUse1")
            continue
        kernels.impl(op, _kernel(op), "PrivateUse1")
        if has("CPU") and not has("BackendSelect") and "Generator" in str(op._schema):
            kernels.impl(op, _checking_generator(op), "BackendSelect", with_keyset=True)
    # `Module.to` then moves the data of each parameter, and does not replace the parameter.
    kernels.impl("_has_compatible_shallow_copy_type", lambda *_: True, "PrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names in (_AUTOCAST_DOWN, _AUTOCAST_UP):
        for op in map(_operation, names.split()):
            kernels.impl(op, _autocasting(op, names is _AUTOCAST_DOWN), "AutocastPrivateUse1")
    return kernels, others


def _clone_storage(storage, usual=torch.UntypedStorage.clone):
    """For `deepcopy`, as the device has no allocator."""
    return _storage_around(storage.host.clone()) if storage.device == DEVICE else usual(storage)


_LIBRARIES = _register()  # the kernels last as long as these do
torch.Generator, torch.UntypedStorage.clone = Generator, _clone_storage
