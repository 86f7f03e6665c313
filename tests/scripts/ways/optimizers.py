"""Other ways to take a step."""

import torch
import torch.distributed as dist


class Normalised(torch.optim.Optimizer):
    """Like Muon and LAMB, it treats each tensor as a whole."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for one in self.param_groups[0]["params"]:
            one -= self.param_groups[0]["lr"] * one.grad / one.grad.norm()


class KeepsMasters(torch.optim.Optimizer):
    """SGD with a float32 copy of each weight in its state."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for one in self.param_groups[0]["params"]:
            master = self.state[one].setdefault("master", one.float().clone())
            one.copy_(master.sub_(one.grad.float(), alpha=self.param_groups[0]["lr"]))


class ClipsInPlace(torch.optim.SGD):
    def __init__(self, parameters, lr, limit, way):
        super().__init__(parameters, lr)
        self.limit, self.way = limit, way

    def step(self):
        weights = self.param_groups[0]["params"]
        if "own-code" in self.way:
            norm = torch.nn.utils.get_total_norm(gradients := [one.grad for one in weights])
            torch._foreach_mul_(gradients, min(1, self.limit / norm.item()))
        elif "by-value" in self.way:
            torch.nn.utils.clip_grad_value_(weights, self.limit)
        else:
            torch.nn.utils.clip_grad_norm_(weights, self.limit)
        super().step()


class ClipsOnTheFly(torch.optim.Optimizer):
    """Like a fused optimizer, it leaves the gradients as they are."""

    def __init__(self, parameters, lr, limit):
        super().__init__(parameters, {"lr": lr, "max_grad_norm": limit})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        norm = torch.nn.utils.get_total_norm([one.grad for one in group["params"]])
        for one in group["params"]:
            one -= group["lr"] * min(1, (group["max_grad_norm"] or norm) / norm) * one.grad


def to_masters(pairs):
    for weight, master in pairs:
        master.grad, weight.grad = weight.grad.float().clone(), None


@torch.no_grad()
def from_masters(pairs):
    for weight, master in pairs:
        weight.copy_(master)


class FetchesGradients(torch.optim.SGD):
    def __init__(self, pairs, lr):
        super().__init__([master for _, master in pairs], lr)
        self.pairs = pairs

    def step(self):
        to_masters(self.pairs)
        super().step()
        from_masters(self.pairs)


def flat_shard(model, make):
    """Each rank updates one piece of a padded buffer that holds all the weights."""
    weights, ranks = list(model.parameters()), dist.get_world_size()

    def flat(tensors):
        whole = torch.cat([one.detach().flatten() for one in tensors])
        return torch.nn.functional.pad(whole, (0, -len(whole) % (100 * ranks)))

    piece = flat(weights).chunk(ranks)[dist.get_rank()].clone().requires_grad_()
    optimizer = make([piece])

    def step():
        piece.grad = flat(one.grad for one in weights).chunk(ranks)[dist.get_rank()].clone()
        optimizer.step()
        dist.all_gather(pieces := [torch.empty_like(piece) for _ in range(ranks)], piece.detach())
        sizes = [one.numel() for one in weights]
        for one, values in zip(weights, torch.cat(pieces)[: sum(sizes)].split(sizes), strict=True):
            one.data.copy_(values.view_as(one))

    return optimizer, step


def optimizer_for(way, model):
    """The optimizer, and what takes its step."""
    rate, weights = way.get("lr", 3e-3), [one for one in model.parameters() if one.requires_grad]

    def make(parameters):
        if "clips-in-place" in way:
            return ClipsInPlace(parameters, way.get("lr", 0.1), way["clips-in-place"], way)
        if "clips-on-the-fly" in way:
            return ClipsOnTheFly(parameters, 0.1, way["clips-on-the-fly"])
        if "sgd" in way:
            return torch.optim.SGD(parameters, 0.1)
        if "lbfgs" in way:
            return torch.optim.LBFGS(parameters, 0.1, max_iter=3)
        if "normalised" in way:
            return Normalised(parameters, 0.1)
        if "keeps-masters" in way:
            return KeepsMasters(parameters, 0.1)
        kind = torch.optim.Adam if "adam" in way else torch.optim.AdamW
        return kind(parameters, rate, weight_decay=way.get("decay", 0.1), fused="fused-step" in way)

    if "flat" in way:
        return flat_shard(model, make)
    if "in-backward" in way:
        for one in weights:
            own = make([one])
            one.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
        return None, lambda: None
    pairs = [(one, one.detach().float().clone().requires_grad_()) for one in weights]
    if "fetches" in way:
        return (optimizer := FetchesGradients(pairs, 0.1)), optimizer.step
    if "masters" in way:
        optimizer = make([master for _, master in pairs])
        return optimizer, lambda: (to_masters(pairs), optimizer.step(), from_masters(pairs))
    return (optimizer := make(weights)), optimizer.step
