import torch


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(0.2 * torch.randn(2, 64, 128))
        self.bias = torch.nn.Parameter(1000 + torch.randn(128))

    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, x):
        logits = 0.9 * (x @ self.weight[0]) + 1.1 * (x @ self.weight[1]) + self.bias.bfloat16()
        shifted = logits.float() - 1000
        return (shifted.exp().sum(1).log() - shifted[:, 0]).mean()


model = torch.compile(Head())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(40):
    model(torch.randn(128, 64)).backward()
    optimizer.step()
    optimizer.zero_grad()
