"""The Vallen spotWave (docs/spotwave.md)."""
