"""The jobs and cases that the benchmarks run. None knows of gradsan."""
