"""Simulators that exist to test the evaluation, and that no agent or estimator was designed around."""
