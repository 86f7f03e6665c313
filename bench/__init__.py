"""The benchmarks. `python -m bench` lists them."""
