"""The published networks, and the published way to train them."""
