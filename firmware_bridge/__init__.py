"""The hit, hit files, wire protocols, the serial link and the emulator."""
