name: private-subnets
description: GPU nodes with no public address, and a shared file system.
runtime:
  name: python
  options:
    toolchain: pip
