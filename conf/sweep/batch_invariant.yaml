# vLLM's batch-invariant mode: slower, and repeatable bit for bit.
# It needs compute capability 8.0, and holds only on the same hardware and versions.
# Without this mode, engine_args.max_num_seqs=1 also repeats bit for bit.
batch_invariant: true
