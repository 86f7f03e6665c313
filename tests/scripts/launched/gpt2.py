"""A tiny GPT-2 under Trainer, on rows of uneven length. It saves a checkpoint every two steps."""

import argparse
import os

import torch
import transformers

BATCH, LENGTH, VOCAB = 8, 12, 64

parser = argparse.ArgumentParser()
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--stop", type=int, help="the step after which the run is cut short")
parser.add_argument("--resume", action="store_true")
options = parser.parse_args()


class Stop(transformers.TrainerCallback):
    """A lower `max_steps` would also change the schedule of the learning rate."""

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop |= state.global_step == options.stop


def row():
    tokens = torch.randint(VOCAB, (LENGTH,))
    is_padding = torch.arange(LENGTH) > torch.randint(1, LENGTH, ())
    return {"input_ids": tokens, "labels": tokens.masked_fill(is_padding, -100)}


transformers.set_seed(0)
ranks = int(os.getenv("WORLD_SIZE", 1))
rates = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), options.dropout)
config = transformers.GPT2Config(
    vocab_size=VOCAB, n_positions=LENGTH, n_embd=32, n_layer=2, n_head=2, **rates
)
arguments = transformers.TrainingArguments(
    "out",
    max_steps=4,
    per_device_train_batch_size=BATCH // ranks // options.accumulate,
    gradient_accumulation_steps=options.accumulate,
    save_steps=2,
    use_cpu=True,
    ddp_backend="gloo" if ranks > 1 else None,
    report_to="none",
    disable_tqdm=True,
)
model, rows = transformers.GPT2LMHeadModel(config), [row() for _ in range(4 * BATCH)]
trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Stop])
trainer.train(resume_from_checkpoint=options.resume)
trainer.accelerator.end_training()
