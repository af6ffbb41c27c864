"""Trained model versions and the folder that holds them."""
