"""Transition models: sampling from them and solving them."""
