"""Sends NumPy's arrays, and PyTorch's if it is installed, through Spool and back by DLPack.

python3 dlpack_peers.py BRIDGE_LIBRARY
"""

import ctypes
import importlib.util
import sys
from typing import Any

import numpy as np

bridge = ctypes.PyDLL(sys.argv[1])
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_GetPointer.argtypes = python.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
python.PyCapsule_New.restype = ctypes.py_object
python.PyCapsule_New.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]

# A capsule keeps only the address of its name.
NAMES = {False: (b"dltensor", b"used_dltensor"), True: (b"dltensor_versioned", b"used_dltensor_versioned")}


class Reversed:
    """Spool's tensor over `array`, with its dims reversed."""

    def __init__(self, array: object, versioned: bool, copy: bool = False) -> None:
        source: Any = array
        name, used_name = NAMES[versioned]
        capsule = source.__dlpack__(max_version=(1, 0)) if versioned else source.__dlpack__()
        function = bridge.reverse_dims_versioned if versioned else bridge.reverse_dims
        function.restype = ctypes.c_void_p
        function.argtypes = [ctypes.c_void_p, ctypes.c_bool]
        result = function(python.PyCapsule_GetPointer(capsule, name), copy)
        assert result is not None
        python.PyCapsule_SetName(capsule, used_name)
        self.capsule = python.PyCapsule_New(result, name, None)

    def __dlpack__(self, **_: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def check_numpy(versioned: bool) -> None:
    dtypes = ["uint8", "int32", "int64", "float16", "float32", "float64"] + (["bool"] if versioned else [])
    for dtype in dtypes:
        whole = np.arange(24).reshape(2, 3, 4).astype(dtype)
        for array in (whole, whole.T, whole[:, 1:, ::2], whole[::-1, :, ::-3], whole[:0], whole[1, 2, 3, ...]):
            back = np.from_dlpack(Reversed(array, versioned))
            assert back.dtype == array.dtype and np.array_equal(back, array.T), (dtype, array.strides)

    array = np.ones((2, 3))
    holders = sys.getrefcount(array)
    view = np.from_dlpack(Reversed(array, versioned))
    copy = np.from_dlpack(Reversed(array, versioned, copy=True))
    assert np.shares_memory(view, array) and not np.shares_memory(copy, array)
    assert not view.flags.writeable and (copy.flags.writeable or not versioned)
    assert sys.getrefcount(array) == holders + 1
    del view
    assert sys.getrefcount(array) == holders


def check_torch(versioned: bool) -> None:
    import torch

    for dtype in (torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32):
        whole = torch.arange(12).reshape(3, 4).to(dtype)
        for tensor in (whole, whole[1:, 1::2], whole[:1].expand(5, 4)):
            back = torch.from_dlpack(Reversed(tensor, versioned))
            assert back.dtype == dtype and torch.equal(back, tensor.T) and back.data_ptr() == tensor.data_ptr()


has_versions = hasattr(bridge, "reverse_dims_versioned") and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
for form in (False, True) if has_versions else (False,):
    for check in (check_numpy, check_torch) if importlib.util.find_spec("torch") else (check_numpy,):
        check(form)
        print(f"{check.__name__} passed, {'with' if form else 'without'} versions")
