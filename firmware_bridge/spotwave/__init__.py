"""The Vallen spotWave (docs/front-ends.md)."""
