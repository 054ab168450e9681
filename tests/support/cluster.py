from contextlib import contextmanager

from refusal_ray.cluster.isolation import environment, private_head


@contextmanager
def logical_cluster(*gpus_per_node):
    """A real Ray cluster on loopback, with a head that has no GPU. Its GPUs are only numbers."""
    with private_head() as variables, environment(variables):
        import ray
        from ray.cluster_utils import Cluster

        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
        cluster = Cluster()
        try:
            for gpus in (0, *gpus_per_node):
                add_node(cluster, gpus)
            with environment({"HOME": variables["REFUSAL_RAY_HOME"]}):
                yield cluster
        finally:
            cluster.shutdown()


def add_node(cluster, gpus):
    return cluster.add_node(
        num_cpus=0, num_gpus=gpus, include_dashboard=False, object_store_memory=80 * 2**20
    )
