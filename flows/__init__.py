"""Prefect: the nightly flow over the graph in dvc.yaml."""
