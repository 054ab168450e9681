# The Ray cluster that this machine belongs to.
address: auto
