"""Experiments, runs, checkpoints and trained models."""
