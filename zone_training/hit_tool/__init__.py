"""The `edge-hits` command."""
