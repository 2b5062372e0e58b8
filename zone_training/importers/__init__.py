"""From instruments' files to a hit file (docs/hits.md)."""
