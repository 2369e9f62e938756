"""What we do on a machine, over SSH."""

import warnings

# asyncssh loads ciphers that `cryptography` has deprecated, which no user can do anything about.
warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\.")
