"""Rewrites the operator tests of the installed onnx package as safetensors files, for the suite `onnx`.

    python tests/onnx/export.py FOLDER

A file holds `value/NAME` for each input, `expected/NAME` for each output and `N/NAME` for the attributes
of node N. Its metadata has the text attributes, `nodes` (a line of op, inputs and outputs for each), and
`dtype` if the case needs one that Spool lacks.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

DTYPES = {"bool", "uint8", "int32", "int64", "float16", "bfloat16", "float", "double"}


def export(case: Path, target: Path) -> None:
    graph = onnx.load(case / "model.onnx").graph
    tensors: dict[str, Any] = {}
    metadata = {"nodes": ""}

    def add(key: str, tensor: TensorProto) -> None:
        dtype = TensorProto.DataType.Name(tensor.data_type).lower()
        if dtype in DTYPES:
            tensors[key] = numpy_helper.to_array(tensor)
        else:
            metadata.setdefault("dtype", dtype)

    for tensor in graph.initializer:
        add(f"value/{tensor.name}", tensor)
    for kind, prefix, values in [("input", "value", graph.input), ("output", "expected", graph.output)]:
        for i, value in enumerate(values):
            path = case / "test_data_set_0" / f"{kind}_{i}.pb"
            if not value.type.HasField("tensor_type"):
                metadata.setdefault("dtype", value.type.WhichOneof("value").removesuffix("_type"))
            elif path.exists():
                add(f"{prefix}/{value.name}", onnx.load_tensor(path))

    for number, node in enumerate(graph.node):
        metadata["nodes"] += f"{node.op_type}\t{','.join(node.input)}\t{','.join(node.output)}\n"
        for attribute in node.attribute:
            key, value = f"{number}/{attribute.name}", helper.get_attribute_value(attribute)
            if attribute.type == AttributeProto.TENSOR:
                add(key, value)
            elif attribute.type in (AttributeProto.INT, AttributeProto.INTS):
                tensors[key] = np.array(value, np.int64)
            elif attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS):
                tensors[key] = np.array(value, np.float32)
            else:
                metadata[key] = value.decode() if attribute.type == AttributeProto.STRING else "other"
    save_file(tensors, target, metadata)


if __name__ == "__main__":
    for folder in ["node", "pytorch-converted"]:
        out = Path(sys.argv[1], folder)
        out.mkdir(parents=True, exist_ok=True)
        for path in Path(onnx.__file__).parent.glob(f"backend/test/data/{folder}/*/model.onnx"):
            export(path.parent, out / f"{path.parent.name}.safetensors")
