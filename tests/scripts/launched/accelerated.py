import mixture
from accelerate import Accelerator

accelerator = Accelerator(cpu=True, dynamo_backend="inductor")
model = accelerator.prepare(mixture.Mixture())
mixture.train(model, accelerator.process_index, accelerator.backward)
mixture.keep(model, accelerator.process_index)
accelerator.end_training()
