"""The parts of `redact`: what to hide, and each format's way of changing that and nothing else."""
