import mixture
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments(
    "out",
    max_steps=3,
    gradient_accumulation_steps=2,
    max_grad_norm=0.1,
    use_cpu=True,
    torch_compile=True,
    ddp_backend="gloo",
    report_to="none",
    save_strategy="no",
    disable_tqdm=True,
    remove_unused_columns=False,
)
rank, model = arguments.process_index, mixture.Mixture()
trainer = Trainer(model, arguments, lambda _: mixture.rows(rank), train_dataset=range(64))
trainer.train()
mixture.keep(model, rank)
trainer.accelerator.end_training()
