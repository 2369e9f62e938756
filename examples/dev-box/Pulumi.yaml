name: dev-box
description: A development box whose disk outlives it.
runtime:
  name: python
  options:
    toolchain: pip
