"""Fine-tunes distilgpt2 with LoRA and dropout under Trainer. It needs transformers and peft."""

import tempfile
from pathlib import Path

import peft
import torch
import transformers

NAME, LENGTH = "distilbert/distilgpt2", 32

text = Path(__file__).read_text(encoding="utf-8")
tokens = transformers.AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids
rows = tokens[0, : tokens.shape[1] // LENGTH * LENGTH].view(-1, LENGTH)
adapter = peft.LoraConfig(r=4, lora_dropout=0.05, fan_in_fan_out=True, task_type="CAUSAL_LM")
model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(NAME), adapter)
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=8,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        torch_compile=True,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    data = [{"input_ids": row, "labels": row} for row in rows]
    transformers.Trainer(model, arguments, train_dataset=data).train()
