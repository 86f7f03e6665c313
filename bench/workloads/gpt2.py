"""Hugging Face GPT-2 small."""

import torch
import torch.nn.functional as F
from transformers import GPT2Config, GPT2LMHeadModel


class Step(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids):
        with torch.autocast(ids.device.type, torch.bfloat16):
            logits = self.net(input_ids=ids, use_cache=False).logits
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())


def case(device):
    model = Step(GPT2LMHeadModel(GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0))).to(device)
    arguments = (torch.randint(0, 8000, (4, 512), device=device),)
    return model, arguments
