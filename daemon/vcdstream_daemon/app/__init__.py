"""The supervisors of `run` and `worker`, which choose the processes to run and wire them up."""
