"""A stand-in for a GPU. It computes on the CPU, but its tensors mix with no CPU tensor and no NumPy array."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")  # the only other device that a CPU build can name
aten = torch.ops.aten


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        tensor = cls._make_wrapper_subclass(
            cls, content.shape, content.stride(), content.storage_offset(), dtype=content.dtype, device=DEVICE
        )
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})

    def __reduce_ex__(self, protocol):
        return self.content.__reduce_ex__(protocol)


class FakeDevice(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


def _dispatch(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_device = any(isinstance(tensor, FakeDeviceTensor) for tensor in tensors)
    # As on CUDA, the CPU may supply scalars, copies, and indices into a tensor on the device.
    may_mix = op is aten.copy_.default or (op is aten.index.Tensor and isinstance(args[0], FakeDeviceTensor))
    if on_device and not may_mix and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
        raise RuntimeError(f"{op} got tensors on both the CPU and the device")
    if kwargs.get("device") is not None:
        on_device, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": torch.device("cpu")}

    plain_args, plain_kwargs = tree_map_only(FakeDeviceTensor, lambda tensor: tensor.content, (args, kwargs))
    result = op(*plain_args, **plain_kwargs)
    if op._schema.is_mutable and isinstance(result, torch.Tensor):
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, FakeDeviceTensor, result) if on_device else result
