type: fleet
name: block-train
backends: [aws]
instance_types: [p5.48xlarge]
nodes: 2
placement: cluster
resources: {gpu: 8}
spot_policy: on-demand
reservation: cr-0123456789abcdef0
