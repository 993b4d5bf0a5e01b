"""Reads compose files, Kubernetes manifests and Dockerfiles as the `docker run` that each means."""
