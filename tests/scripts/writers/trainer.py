"""`Trainer` saves a checkpoint at each step, and deletes all the others."""

import os

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import Trainer, TrainingArguments


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x):
        return {"loss": self.layer(x).tanh().square().mean()}


class Checked(Trainer):
    def training_step(self, *args, **kwargs):
        """It sees its own checkpoint, and the older ones are gone."""
        self.accelerator.wait_for_everyone()
        if step := self.state.global_step:
            assert [name for name in os.listdir("out") if "-" in name] == [f"checkpoint-{step}"]
            stored = load_file(f"out/checkpoint-{step}/model.safetensors")
            assert torch.equal(stored["layer.weight"], self.model.layer.weight)
        return super().training_step(*args, **kwargs)


arguments = TrainingArguments(
    "out",
    max_steps=100,
    save_steps=1,
    save_total_limit=1,
    use_cpu=True,
    torch_compile_backend="aot_eager",
    ddp_backend="gloo",
    report_to="none",
    disable_tqdm=True,
)
torch.manual_seed(0)
rows = [{"x": row} for row in torch.randn(64, 4)]
Checked(Regression(), arguments, train_dataset=rows).train()
