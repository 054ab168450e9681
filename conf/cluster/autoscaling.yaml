# An existing cluster: asks its autoscaler for GPUs and waits 20 minutes.
address: auto
wait_minutes: 20
