# RAY_ADDRESS if set, else a private Ray on this machine.
address: null
schedule: auto
