"""Parts of commands that run in processes of their own. `_tasks` starts them."""
