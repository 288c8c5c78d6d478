"""A plain loop under Hydra. It saves weights and optimizer over themselves, one after the other."""

import logging
import time
from pathlib import Path

import hydra
import numpy as np
import torch

log = logging.getLogger(__name__)


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    torch.manual_seed(0)
    rows = torch.tensor(np.loadtxt(config.data, delimiter=","), dtype=torch.float32)
    model = hydra.utils.instantiate(config.model)
    optimizer = torch.optim.Adam(model.parameters())
    last, done = Path(config.checkpoints, "last"), 0
    if last.exists():
        model.load_state_dict(torch.load(last / "model.pt"))
        saved = torch.load(last / "optimizer.pt")
        optimizer.load_state_dict(saved["optimizer"])
        torch.set_rng_state(saved["rng"])
        done = saved["step"]
    for step in range(done + 1, config.steps + 1):
        batch = rows[torch.randint(len(rows), (4,))]
        torch.nn.functional.mse_loss(model(batch[:, 1:]), batch[:, :1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(config.step_seconds)
        log.info("step %d done", step)
        if step % config.save_every == 0:
            last.mkdir(parents=True, exist_ok=True)
            torch.save(model.state_dict(), last / "model.pt")
            rest = {"optimizer": optimizer.state_dict(), "rng": torch.get_rng_state(), "step": step}
            torch.save(rest, last / "optimizer.pt")
    torch.save(model.state_dict(), Path(config.checkpoints, "final.pt"))


if __name__ == "__main__":
    main()
