"""The native wire protocol (docs/native-protocol.md)."""
