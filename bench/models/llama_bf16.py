"""A small Hugging Face Llama in pure bfloat16."""

import torch
import torch.nn.functional as F
from transformers import LlamaConfig, LlamaForCausalLM


class Step(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids):
        logits = self.net(input_ids=ids, use_cache=False).logits
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())


def case(device):
    model = Step(
        LlamaForCausalLM(
            LlamaConfig(
                hidden_size=768,
                intermediate_size=2048,
                num_hidden_layers=8,
                num_attention_heads=12,
                vocab_size=8000,
            )
        ).bfloat16()
    ).to(device)
    arguments = (torch.randint(0, 8000, (4, 512), device=device),)
    return model, arguments
