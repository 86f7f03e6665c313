"""Parts of commands that run in processes of their own. `worker.tasks` starts them."""
