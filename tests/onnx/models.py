"""Writes others' models, with what ONNX Runtime makes of them, as tests/onnx/exchange.hpp reads them.

    python tests/onnx/models.py FOLDER

Each of PyTorch's two exporters writes each model. The folder also gets two files of torch.save.
"""

import shutil
import sys
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from torch import nn
from transformers import GPT2LMHeadModel


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.InstanceNorm2d(b, affine=True), nn.LeakyReLU())

        self.down = nn.ModuleList([unit(3, 8), unit(8, 16), unit(16, 32)])
        self.up = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.merge = nn.ModuleList([unit(32, 16), unit(24, 8)])
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        a = self.down[0](x)
        b = self.down[1](nn.functional.max_pool2d(a, 2))
        x = self.up(self.down[2](nn.functional.max_pool2d(b, 2)))
        x = self.merge[0](
            torch.cat([b, nn.functional.pad(x, [0, b.shape[3] - x.shape[3], 0, b.shape[2] - x.shape[2]])], 1)
        )
        x = nn.functional.interpolate(x, size=a.shape[2:], mode="bilinear")
        return self.head(self.merge[1](torch.cat([a, x], 1)))


def settled(model):
    """Fresh weights, with the statistics and the spread of a trained model's."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter) if "bias" in name else 0.2 * torch.rand_like(parameter)
    with torch.no_grad():
        for _ in range(30 if any(isinstance(m, nn.BatchNorm2d) for m in model.modules()) else 0):
            model.train()(torch.randn(4, 3, 96, 96))
    return model.eval()


def write_trials(path, trials):
    import onnxruntime  # After PyTorch, whose C++ library is newer than the one that this would load.

    session = onnxruntime.InferenceSession(path)
    for k, inputs in enumerate(trials):
        outputs = session.run(
            None, {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        )
        named = {f"input{i}": x.numpy() for i, x in enumerate(inputs)} | {
            f"output{i}": y for i, y in enumerate(outputs)
        }
        save_file(named, path.with_suffix(f".{k}.safetensors"))


def export(model, stem, shapes, dims):
    trials = [(torch.randn(shape),) for shape in shapes]
    for dynamo in [False, True]:
        path = Path(f"{stem}{'' if dynamo else '-traced'}.onnx")
        dynamic = {"dynamic_shapes": (dims,)} if dynamo else {"dynamic_axes": {"x": dims}}
        torch.onnx.export(model, trials[0], path, input_names=["x"], dynamo=dynamo, verbose=False, **dynamic)
        write_trials(path, trials)


def main(folder):
    torch.manual_seed(0)
    images = [(2, 3, 224, 224), (1, 3, 224, 224)]
    for name in ["resnet18", "resnet50", "vit_tiny_patch16_224", "mobilenetv2_100", "mobilenetv3_large_100"]:
        export(settled(timm.create_model(name)), folder / name, images, {0: "batch"})
    export(settled(UNet()), folder / "unet", [(2, 3, 64, 48), (1, 3, 37, 150)], {0: "batch", 2: "height", 3: "width"})

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    sentences = []
    for batch, length in [(2, 9), (1, 128), (3, 139)]:
        mask = torch.arange(length) < length - 3 * torch.arange(batch)[:, None]
        sentences.append((torch.randint(1000, 20000, mask.shape), mask.long(), torch.zeros(mask.shape).long()))
    write_trials(folder / "minilm.onnx", sentences)

    resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    torch.save({"epoch": 3, "model": resnet.state_dict()}, folder / "resnet18.pt")
    torch.save(GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").state_dict(), folder / "distilgpt2.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
