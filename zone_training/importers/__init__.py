"""From instruments' files to a hit file (docs/import.md)."""
