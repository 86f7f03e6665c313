"""A Hugging Face Llama with 1.1 billion parameters, in pure bfloat16."""

import torch
from llama_bf16 import Step
from transformers import LlamaConfig, LlamaForCausalLM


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
