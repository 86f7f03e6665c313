"""Two ranks save tensors that are sharded unevenly, along each axis, in each way that they can."""

import itertools

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import ShardMetadata, init_from_local_shards
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), dist.init_device_mesh("cpu", (2,))


def save(state, folder, form="torch_save", collectives=True):
    writer = dcp.FileSystemWriter(folder, serialization_format=SerializationFormat(form))
    dcp.save(state, storage_writer=writer, use_collectives=collectives)


def by_rows(matrix, owners):
    """A ShardedTensor in which each row is a shard."""
    shards = [
        LocalShard(row[None], ShardMetadata([k, 0], [1, len(row)], f"rank:{rank}/cpu"))
        for k, row in enumerate(matrix)
        if owners[k] == rank
    ]
    return init_from_local_shards(shards, *matrix.shape)


torch.manual_seed(0)
placements = {"a": Shard(0), "b": Shard(1), "c": Shard(2), "d": Replicate()}
whole = {name: torch.randn(3, 5, 7) for name in placements}
sharded = {name: distribute_tensor(whole[name], mesh, [one]) for name, one in placements.items()}
for form, collectives in itertools.product(("torch_save", "safetensors"), (True, False)):
    save(
        sharded | {"step": 3}, f"{form}-{'together' if collectives else 'apart'}", form, collectives
    )
save({"d": whole["d"]}, "idle-rank", "safetensors")

grid = torch.arange(12.0).reshape(3, 4)
save({"w": by_rows(grid, [0, 1, 0])}, "several-shards", "safetensors")
for scale in (1, 5):
    save({"w": grid * scale**rank, "own": torch.ones(rank + 1)}, f"drift{scale}", collectives=False)
    owners = {"whole": [0, 0, 0], "one": [1, 0, 1], "two": [0, 1, 0], "none": [1, 1, 1]}
    state = {name: by_rows(scale * grid, owners[name]) for name in owners} | {"plain": grid}
    torch.save(state, f"rows{scale}-rank{rank}.pt", pickle_protocol=2 if scale == 1 else 4)

layer = torch.nn.Linear(4, 6)
weights = {name: one.clone() for name, one in layer.state_dict().items()}
model = FullyShardedDataParallel(layer, device_id=torch.device("cpu"))
with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
    torch.save(model.state_dict(), f"fsdp-rank{rank}.pt")
    save(model.state_dict(), "fsdp")
torch.save({name: one.chunk(2)[rank] for name, one in weights.items()}, f"layer-rank{rank}.pt")

if rank == 0:
    torch.save(weights, "layer.pt")
    torch.save(whole, "whole.pt")
    torch.save(sharded, "rank0.pt")
dist.destroy_process_group()
