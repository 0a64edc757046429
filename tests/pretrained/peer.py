"""PyTorch's side of scripts/check-pretrained, with the models' own makers' code.

peer.py expect DIR    downloads the weights, and writes an input and PyTorch's output for each model
peer.py verify DIR    loads what Spool then saved, with strict=True, and compares the outputs again
"""

import sys
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2LMHeadModel

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "distilgpt2": "distilbert/distilgpt2"}
TEXT = "A tensor library should refuse a mistake at the call that makes it, and say in a few lines what went wrong."


def load(name: str) -> tuple[nn.Module, Tensor]:
    repository = REPOSITORIES[name]
    if name == "resnet18":
        torch.manual_seed(0)
        blobs = nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")
        return timm.create_model(f"hf-hub:{repository}", pretrained=True), blobs + torch.randn(2, 3, 224, 224) / 4
    tokens = AutoTokenizer.from_pretrained(repository)(TEXT, return_tensors="pt").input_ids
    return GPT2LMHeadModel.from_pretrained(repository), tokens


@torch.no_grad()
def logits(model: nn.Module, x: Tensor) -> Tensor:
    out = model.eval()(x)
    return out if isinstance(out, Tensor) else out.logits


def main(command: str, folder: Path) -> None:
    for name, repository in REPOSITORIES.items():
        model, x = load(name)
        if command == "expect":
            weights = hf_hub_download(repository, "model.safetensors")
            save_file({"input": x, "output": logits(model, x)}, folder / f"{name}.expected", {"weights": weights})
            continue
        model.load_state_dict(load_file(folder / f"{name}.safetensors"), strict=True)
        expected = logits(model, x)
        error = float((load_file(folder / f"{name}.trained")["output"] - expected).abs().max() / expected.abs().max())
        print(f"{name}, trained and saved by Spool: loads strictly, {error:.1e} from Spool's output")
        if not error < 1e-4:
            sys.exit("That is too far.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
