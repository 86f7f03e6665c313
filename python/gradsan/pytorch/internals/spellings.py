"""Private names in the source that gradsan writes, which runs without gradsan."""

MARK_DYNAMIC = "torch._dynamo.maybe_mark_dynamic"
TREE_LEAVES = "torch.utils._pytree.tree_leaves"
