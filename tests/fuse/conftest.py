import os

# These run under `make test-fuse` alone, which gives them a mount namespace and sets the variable.
collect_ignore_glob = [] if "REAL_FUSE" in os.environ else ["test_*.py"]
