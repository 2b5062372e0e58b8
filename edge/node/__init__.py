"""The running node: from the serial link to the store, the rules and the messages (docs/node.md)."""
