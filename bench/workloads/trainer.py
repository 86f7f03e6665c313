"""Fine-tunes distilgpt2 under Trainer on rows of uneven length. It takes Trainer's own options."""

import transformers

NAME = "distilbert/distilgpt2"
# They are short because a CPU without bfloat16 instructions multiplies such matrices slowly.
ROWS = [
    "It rained.",
    "The ferry leaves at six",
    "Nobody answered",
    "She planted some beans",
    "Warm bread",
    "Two birds stood there.",
    "Close the gate",
    "He fixed the net.",
    "Snow came",
    "The last train left.",
    "Go home",
    "A lamp was burning",
    "The kettle sang",
    "They carried the piano.",
    "Red apples",
    "The market is closed",
    "Good night",
    "Her letter came late.",
    "Mind the step",
    "The map is wrong",
]

(arguments,) = transformers.HfArgumentParser(
    transformers.TrainingArguments
).parse_args_into_dataclasses()
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(NAME),
    arguments,
    transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=[tokenizer(row) for row in ROWS],
)
trainer.train()
trainer.save_model()
