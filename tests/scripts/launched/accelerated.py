import mixture
import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True, dynamo_backend="inductor", gradient_accumulation_steps=2)
model = mixture.Mixture()
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01))
for _ in range(6):
    with accelerator.accumulate(model):
        accelerator.backward(model(**mixture.rows(accelerator.process_index))["loss"])
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
mixture.keep(model, accelerator.process_index)
accelerator.end_training()
