"""A regression under Lightning, which saves each epoch and `last.ckpt`, and resumes from that."""

import os
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(128, 384), nn.ReLU(), nn.Linear(384, 1))

    def training_step(self, batch, index):
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.net(inputs), targets)
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_):
        time.sleep(float(os.environ["STEP_SECONDS"]))
        print(f"step {self.global_step} done")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
data = DataLoader(TensorDataset(torch.randn(160, 128), torch.randn(160, 1)), batch_size=4)
model = Regression()
trainer = lightning.Trainer(
    max_epochs=8,
    accelerator="cpu",
    callbacks=[ModelCheckpoint("checkpoints", save_last=True)],
    logger=CSVLogger("."),
    log_every_n_steps=10,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, data, ckpt_path="last")
torch.save(model.state_dict(), "checkpoints/final.pt")
