"""Logs in to hosts over SSH, and runs probes, claims and jobs on them."""

import warnings

# asyncssh loads ciphers that `cryptography` has deprecated, which no user can do anything about.
warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\.")
