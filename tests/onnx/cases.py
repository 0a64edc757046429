"""Lays out the operator tests of the installed onnx package as tests/onnx/exchange.hpp reads them.

    python tests/onnx/cases.py FOLDER

Each model is copied as it is. Only its inputs and outputs are rewritten, where Spool has their dtypes.
"""

import shutil
import sys
from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper
from safetensors.numpy import save_file

DTYPES = {"bool", "uint8", "int32", "int64", "float16", "bfloat16", "float", "double"}


def lay_out(case: Path, folder: Path) -> None:
    shutil.copy(case / "model.onnx", folder / f"{case.name}.onnx")
    graph = onnx.load(case / "model.onnx").graph
    tensors = {}
    for kind, values in [("input", graph.input), ("output", graph.output)]:
        for i, value in enumerate(values):
            path = case / "test_data_set_0" / f"{kind}_{i}.pb"
            if path.exists() and TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower() in DTYPES:
                tensors[f"{kind}{i}"] = numpy_helper.to_array(onnx.load_tensor(path))
    save_file(tensors, folder / f"{case.name}.0.safetensors")


if __name__ == "__main__":
    for name in ["node", "pytorch-converted"]:
        out = Path(sys.argv[1], name)
        out.mkdir(parents=True, exist_ok=True)
        for model in Path(onnx.__file__).parent.glob(f"backend/test/data/{name}/*/model.onnx"):
            lay_out(model.parent, out)
