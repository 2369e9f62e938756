name: quickstart
description: An SSH fleet and a cluster in an AWS Capacity Block. `make demo` runs it on the sandbox.
# No `virtualenv`: with `main`, the program and its provider would look for it in different folders.
# The sandbox puts its own Python first on PATH.
runtime:
  name: python
  options:
    toolchain: pip
main: examples/quickstart/
