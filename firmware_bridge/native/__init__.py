"""The native wire protocol (docs/front-ends.md)."""
