"""What `make bench` measures. docs/development/performance.md gives the method."""

import warnings

# asyncssh loads ciphers that `cryptography` has deprecated.
warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\.")
