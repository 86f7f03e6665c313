"""Trains with dropout, batch norm, accumulation and evaluation, and prints a hash of all state."""

import hashlib
import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 200


def main():
    torch.manual_seed(1)
    random.seed(1)
    model = nn.Sequential(
        nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 4)
    )
    compiled = torch.compile(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    x = torch.randn(16 * STEPS, 16)
    data = TensorDataset(x, x[:, :4].argmax(1))
    for step, (inputs, labels) in enumerate(DataLoader(data, 16, shuffle=True, num_workers=1)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(compiled(inputs + 0.1 * torch.randn(16, 16)), labels)
        loss.backward()
        if step % 2 == 1:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        if step % 50 == 49:
            model.eval()
            with torch.no_grad():
                print(step, loss.item(), compiled(inputs).sum().item())
            model.train()
    state = [*model.state_dict().values(), torch.get_rng_state()]
    text = repr([tensor.tolist() for tensor in state]) + repr(random.random())
    print(hashlib.sha256(text.encode()).hexdigest())


if __name__ == "__main__":
    main()
