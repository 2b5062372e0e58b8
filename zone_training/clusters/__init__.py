"""Sorting unlabelled hits into clusters (docs/hits.md)."""
