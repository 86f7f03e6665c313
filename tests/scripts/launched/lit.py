import time

import lightning
import mixture
import torch


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = torch.compile(mixture.Mixture())

    def training_step(self, _):
        return self.model(**mixture.rows(self.global_rank))["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
steps = {"max_steps": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 0.1}
model, trainer = Lit(), lightning.Trainer(accelerator="cpu", devices=2, **steps, **quiet)
trainer.fit(model, torch.utils.data.DataLoader(range(16)))
mixture.keep(model, trainer.global_rank)
time.sleep(2 * trainer.global_rank)  # Rank 0 started this one, and does not wait for it.
