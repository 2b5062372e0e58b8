"""Sorting unlabelled hits into clusters (docs/clusters.md)."""
