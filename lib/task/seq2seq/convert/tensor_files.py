"""Reads the weight files of Hugging Face models with NumPy alone, and runs no code from them."""

import json
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ....data.ragged import Array
from ....errors import UsageError
from ....files import open_input
from ....train.checkpoints import Arrays

_BFLOAT16 = "<u2"  # NumPy lacks it. It is the upper half of a float32.
_SAFETENSORS_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": _BFLOAT16}
_TORCH_TYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "BFloat16Storage": _BFLOAT16}


def read_tensors(path: Path) -> Arrays:
    """Float32 arrays from a .safetensors file, or from either layout of `torch.save`."""
    with open_input(path) as file:
        try:
            arrays = _read_safetensors(file) if path.suffix == ".safetensors" else _read_torch(file)
        except Exception as error:
            raise UsageError(f"{path} is damaged, or holds more than plain weights ({error})") from None
    widened = {name: (x.astype("<u4") << 16).view("<f4") for name, x in arrays.items() if x.dtype == _BFLOAT16}
    return {name: x.astype(np.float32, copy=False) for name, x in (arrays | widened).items()}


def _read_safetensors(file: IO[bytes]) -> Arrays:
    data = file.read()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), memoryview(data)[start:]
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(body[slice(*x["data_offsets"])], _SAFETENSORS_TYPES[x["dtype"]]).reshape(x["shape"])
        for name, x in header.items()
    }


class _Tensor(NamedTuple):
    """A view of the storage named `key`."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def over(self, storage: Array) -> Array:
        size = storage.itemsize  # The constructor checks that the view stays within the storage.
        array = np.ndarray(self.shape, storage.dtype, storage, self.offset * size, [n * size for n in self.strides])
        if array.size > storage.size:
            raise ValueError("a tensor is larger than its data")
        return array


class _TorchReader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], types: dict[str, str]) -> None:
        super().__init__(file)
        self.types = types  # Of each storage.

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if module == "torch" and name in _TORCH_TYPES:
            return _TORCH_TYPES[name]
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not allowed")

    def persistent_load(self, reference: Any) -> str:
        _, kind, key, *_ = reference
        if kind not in _TORCH_TYPES.values():
            raise pickle.UnpicklingError("it has a storage of an unknown type")
        self.types[key] = kind
        return key


def _read_torch(file: IO[bytes]) -> Arrays:
    types: dict[str, str] = {}
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as archive:
            root = archive.namelist()[0].partition("/")[0]
            tensors = _TorchReader(archive.open(f"{root}/data.pkl"), types).load()
            storages = {key: np.frombuffer(archive.read(f"{root}/data/{key}"), kind) for key, kind in types.items()}
    else:  # Three pickles of preamble, the tensors, the storages' keys, and then each storage after its length.
        *_, tensors, keys = (_TorchReader(file, types).load() for _ in range(5))
        storages = {}
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * np.dtype(types[key]).itemsize
            storages[key] = np.frombuffer(file.read(size), types[key])
    return {name: tensor.over(storages[tensor.key]) for name, tensor in tensors.items()}
