"""ResNet-18 on one 224x224 image, in PyTorch or in ONNX Runtime. Prints one JSON line."""

import argparse
import io
import json
import warnings

import torch
from torch import Tensor, nn

from workloads import keep_freed_memory, median_ms, resnet18


@torch.inference_mode()
def torch_ms(model: nn.Module, x: Tensor, layout: str, options: argparse.Namespace) -> float:
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    model, x = model.to(memory_format=memory_format), x.to(memory_format=memory_format)
    run = torch.compile(model, options={"freezing": True}) if options.compile else model
    with torch.autocast(x.device.type, torch.bfloat16, enabled=options.bfloat16):
        return median_ms(lambda: run(x), x.is_cuda, options.seconds)


def onnxruntime_ms(model: nn.Module, x: Tensor, options: argparse.Namespace) -> tuple[float, str]:
    import onnxruntime

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(file.getvalue(), settings, providers=["CPUExecutionProvider"])
    inputs = {"x": x.numpy()}
    return median_ms(lambda: session.run(None, inputs), False, options.seconds), onnxruntime.__version__


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["resnet18"])
    parser.add_argument("--onnxruntime", action="store_true")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--layout", choices=["contiguous", "channels_last"])
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    model, x = resnet18().eval().to(options.device), torch.randn(1, 3, 224, 224, device=options.device)
    report: dict[str, object] = {"workload": options.name, "parameters": sum(p.numel() for p in model.parameters())}
    if options.onnxruntime:
        report["ms"], report["onnxruntime"] = onnxruntime_ms(model, x, options)
    else:
        layouts = [options.layout] if options.layout else ["contiguous", "channels_last"]
        report["ms"], report["layout"] = min((torch_ms(model, x, layout, options), layout) for layout in layouts)
        report["torch"] = torch.__version__
    print(json.dumps(report))


if __name__ == "__main__":
    main()
