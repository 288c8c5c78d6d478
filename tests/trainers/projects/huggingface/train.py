"""A tiny GPT-2 under Hugging Face's Trainer, which keeps its last two checkpoints."""

import os
import time

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class Pace(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        time.sleep(float(os.environ["STEP_SECONDS"]))
        print(f"step {state.global_step} done")


set_seed(0)
data = [{"input_ids": row, "labels": row} for row in torch.randint(1024, (1000, 4))]
config = GPT2Config(vocab_size=1024, n_positions=4, n_embd=48, n_layer=1, n_head=1)
arguments = TrainingArguments(
    output_dir="out",
    max_steps=300,
    per_device_train_batch_size=2,
    save_steps=40,
    save_total_limit=2,
    disable_tqdm=True,
    use_cpu=True,
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=[Pace()])
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)
trainer.save_model()
