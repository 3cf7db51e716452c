"""Kernels that bound the least KL from below. docs/certificate.md has the proofs and the notation."""
