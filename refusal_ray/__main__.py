import sys

from refusal_ray.cli.main import main

sys.exit(main())
