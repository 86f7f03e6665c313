"""A Hugging Face Llama with 1.1 billion parameters, in pure bfloat16."""

import torch
import torch.nn.functional as F
from transformers import LlamaConfig, LlamaForCausalLM


class Step(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids):
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=False):
            logits = self.net(input_ids=ids, use_cache=False).logits
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())


def case(device):
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=15,
        num_attention_heads=32,
        vocab_size=32000,
    )
    with torch.device(device):
        return Step(LlamaForCausalLM(config).bfloat16()), (torch.randint(0, 32000, (4, 512)),)
