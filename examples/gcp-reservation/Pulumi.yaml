name: gcp-reservation
description: A cluster in a Google Cloud reservation, on the RDMA network.
runtime:
  name: python
  options:
    toolchain: pip
