name: cheapest-spot
description: The cheapest spot GPUs of AWS and Google Cloud.
runtime:
  name: python
  options:
    toolchain: pip
