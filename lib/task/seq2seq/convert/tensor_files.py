"""Reads the weight files of Hugging Face models without PyTorch, and runs no code from them."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors

from ....data.ragged import Array
from ....errors import UsageError
from ....files import open_input
from ....train.checkpoints import Arrays

_BFLOAT16 = "<u2"  # NumPy lacks this type, so its bits are read as integers.
_SAFETENSORS_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": _BFLOAT16}
_TORCH_TYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "BFloat16Storage": _BFLOAT16}


def read_tensors(path: Path) -> Arrays:
    """Returns float32 arrays by name, from a .safetensors file or from either layout of `torch.save`."""
    is_safetensors = path.suffix == ".safetensors"
    with open_input(path) as file:
        try:
            arrays = _read_safetensors(file) if is_safetensors else _read_torch(file)
        except Exception as error:
            raise UsageError(f"{path} is damaged, or holds more than plain weights ({error})") from None
    return {name: _as_float32(array) for name, array in arrays.items()}


def _as_float32(array: Array) -> Array:
    if array.dtype == _BFLOAT16:  # A bfloat16 is the upper half of a float32.
        return (array.astype("<u4") << 16).view("<f4")
    return array.astype(np.float32, copy=False)


def _read_safetensors(file: IO[bytes]) -> Arrays:
    """Takes each tensor's raw bytes from the package, because its NumPy loader refuses bfloat16."""
    tensors = dict(safetensors.deserialize(file.read()))
    arrays = {}
    for name in sorted(tensors):  # The package's own order changes from run to run.
        tensor = tensors[name]
        arrays[name] = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return arrays


class _Tensor(NamedTuple):
    """PyTorch saves a tensor as a view of the flat storage named `key`. The offset and the strides count elements."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def over(self, storage: Array) -> Array:
        """Returns the tensor as a view of its `storage`. NumPy checks that the view stays within that."""
        byte_strides = [stride * storage.itemsize for stride in self.strides]
        array = np.ndarray(self.shape, storage.dtype, storage, self.offset * storage.itemsize, byte_strides)
        if array.size > storage.size:
            raise ValueError("a tensor is larger than its data")
        return array


class _TorchReader(pickle.Unpickler):
    """This unpickler admits only a dict of plain tensors, and notes each storage's type in `types`."""

    def __init__(self, file: IO[bytes], types: dict[str, str]) -> None:
        super().__init__(file)
        self.types = types

    def find_class(self, module: str, name: str) -> Any:
        """Returns a harmless stand-in for each name that such a file needs, and refuses all others."""
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if module == "torch" and name in _TORCH_TYPES:
            return _TORCH_TYPES[name]
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not allowed")

    def persistent_load(self, reference: Any) -> str:
        """Returns the key of the storage that a tensor refers to. Its data lies outside the pickle."""
        _, kind, key, *_ = reference
        if kind not in _TORCH_TYPES.values():
            raise pickle.UnpicklingError("it has a storage of an unknown type")
        self.types[key] = kind
        return key


def _read_torch(file: IO[bytes]) -> Arrays:
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    tensors, storages = _read_torch_zip(file) if is_zip else _read_torch_legacy(file)
    return {name: tensor.over(storages[tensor.key]) for name, tensor in tensors.items()}


def _read_torch_zip(file: IO[bytes]) -> tuple[dict[str, _Tensor], Arrays]:
    """Returns the tensors and the storages of an archive, which has one pickle, and a file for each storage."""
    types: dict[str, str] = {}
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        tensors = _TorchReader(archive.open(f"{root}/data.pkl"), types).load()
        storages = {key: np.frombuffer(archive.read(f"{root}/data/{key}"), kind) for key, kind in types.items()}
    return tensors, storages


def _read_torch_legacy(file: IO[bytes]) -> tuple[dict[str, _Tensor], Arrays]:
    """Returns the tensors and the storages of the older layout: five pickles, then each storage after its length."""
    types: dict[str, str] = {}
    _magic_number, _version, _system, tensors, keys = (_TorchReader(file, types).load() for _ in range(5))
    storages = {}
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * np.dtype(types[key]).itemsize
        storages[key] = np.frombuffer(file.read(size), types[key])
    return tensors, storages
