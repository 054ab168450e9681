"""Runs local engines on Ray.

Before a run, `session` asks each node what `machine` it is, `needs` rules out the nodes that
cannot host an engine, and `placement` divides the GPUs of the others.

During a run, `Pool.complete` queues a request in the pool's `Dispatcher`. Each replica takes a
batch from there, and its `Actor` sends that to the `Host` on the node, which gives it to the
engine. The reply to a later call brings the completion back, and the dispatcher resolves the
caller's future.

Ray is imported only inside functions, so that a sweep over HTTP never loads it.
"""
