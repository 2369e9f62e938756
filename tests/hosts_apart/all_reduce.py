import socket

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([10 ** dist.get_rank()])
dist.all_reduce(total)
print(f"sum {total.item()} on {socket.gethostname()}")
dist.destroy_process_group()
