name: capacity-block
description: A training cluster in an AWS Capacity Block, which can be declared before the block starts.
runtime:
  name: python
  options:
    toolchain: pip
