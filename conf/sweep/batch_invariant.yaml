# vLLM's batch-invariant mode: slower, and repeatable bit for bit.
# It needs compute capability 8.0, and holds only on the same hardware and versions.
batch_invariant: true
