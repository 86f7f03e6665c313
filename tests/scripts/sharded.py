"""Two ranks save tensors that are sharded unevenly, along each axis."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

dist.init_process_group("gloo")
mesh = dist.init_device_mesh("cpu", (2,))
torch.manual_seed(0)
placements = {"a": Shard(0), "b": Shard(1), "c": Shard(2), "d": Replicate()}
whole = {name: torch.randn(3, 5, 7) for name in placements}
sharded = {name: distribute_tensor(whole[name], mesh, [one]) for name, one in placements.items()}
dcp.save(sharded, checkpoint_id="two")
if dist.get_rank() == 0:
    torch.save(whole, "whole.pt")
    torch.save(sharded, "rank0.pt")
dist.destroy_process_group()
