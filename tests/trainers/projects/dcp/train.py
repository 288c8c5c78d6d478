"""A plain loop that saves with `torch.distributed.checkpoint`, and keeps the last three."""

import os
import shutil
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


def checkpoints():
    return sorted(Path("runs").glob("step-*"), key=step_of)


def step_of(folder):
    return int(folder.name.removeprefix("step-"))


def state():
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


torch.manual_seed(0)
inputs, targets = torch.randn(300, 4, 128), torch.randn(300, 4, 1)
model = nn.Sequential(nn.Linear(128, 640), nn.ReLU(), nn.Linear(640, 1))
optimizer = torch.optim.Adam(model.parameters())
done = 0
if found := checkpoints():
    dcp.load(loaded := state(), checkpoint_id=found[-1])
    set_state_dict(
        model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
    )
    done = step_of(found[-1])
for step in range(done + 1, len(inputs) + 1):
    nn.functional.mse_loss(model(inputs[step - 1]), targets[step - 1]).backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(float(os.environ["STEP_SECONDS"]))
    print(f"step {step} done")
    if step % 40 == 0:
        dcp.save(state(), storage_writer=dcp.FileSystemWriter(f"runs/step-{step}", thread_count=2))
        for old in checkpoints()[:-3]:
            shutil.rmtree(old)
torch.save(model.state_dict(), "runs/final.pt")
