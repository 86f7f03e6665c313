"""Parts of commands that run in processes of their own, as src/experiment/task.h describes."""
