"""Checks each model in a folder with onnx.checker, and runs its trials in ONNX Runtime.

    python tests/onnx/runtime.py FOLDER LEAST_COUNT

tests/onnx/exchange.hpp describes the folder.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file


def error_of(actual, expected):
    """As in the C++ tests: relative to the largest expected value, or to 1 if that is more."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    # For a pooling window of nothing but padding, ONNX Runtime gives the least float and Spool minus infinity.
    actual = np.where(actual == np.finfo(actual.dtype).min, -np.inf, actual)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or np.isnan(actual[finite]).any():
        return np.inf
    wide = expected[finite].astype(np.float64)
    return np.abs(actual[finite] - wide).max(initial=0) / np.abs(wide).max(initial=1)


def worst_error(model):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    errors = []
    while (path := model.with_suffix(f".{len(errors)}.safetensors")).exists():
        trial = load_file(path)
        outputs = session.run(None, {port.name: trial[f"input{i}"] for i, port in enumerate(session.get_inputs())})
        scale = 100 if outputs[0].dtype == np.float16 else 1
        errors.append(max(error_of(output, trial[f"output{i}"]) for i, output in enumerate(outputs)) / scale)
    return max(errors)


def main(folder, least):
    onnxruntime.set_default_logger_severity(4)
    models = sorted(folder.glob("*.onnx"))
    failures, worst = 0, 0.0
    for model in models:
        try:
            error = worst_error(model)
            problem = None if error <= 1e-4 else f"is off by {error:.1e}"
            worst = max(worst, error)
        except Exception as raised:
            problem = str(raised)[:400]
        if problem:
            print(f"{model.stem}: {problem}")
            failures += 1
    print(f"ONNX Runtime {onnxruntime.__version__}: {len(models)} files, {failures} failed, worst error {worst:.1e}")
    sys.exit(failures > 0 or len(models) < least)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
