"""The twin of imported.cpp, in ONNX Runtime with its default settings."""

import statistics
import sys
import time

import onnxruntime
from safetensors.numpy import load_file


def main(model: str, stored: str, threads: str, seconds: str) -> None:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    arrays = load_file(stored)
    inputs = {port.name: arrays[f"input{i}"] for i, port in enumerate(session.get_inputs())}
    times: list[float] = []
    while len(times) < 8 or sum(times[3:]) < float(seconds):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    print(1e3 * statistics.median(times[3:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
