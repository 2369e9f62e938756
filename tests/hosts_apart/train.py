"""Fits one weight by SGD. Each rank keeps a checkpoint of its own, in the folder where it starts."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), Path("checkpoint.pt")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
torch.nn.init.zeros_(model.module.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
done = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    assert saved["rank"] == rank
    model.load_state_dict(saved["model"])
    done = saved["step"]
for step in range(done + 1, 21):
    optimizer.zero_grad()
    ((model(torch.ones(1)) - 10 * rank) ** 2).backward()
    optimizer.step()
    torch.save({"rank": rank, "step": step, "model": model.state_dict()}, checkpoint)
    if str(step) == os.environ.get("PAUSE_AT"):
        Path("paused").touch()
        time.sleep(1000)
print(f"steps {done + 1} to 20, weight {model.module.weight.item():.3f}")
dist.destroy_process_group()
