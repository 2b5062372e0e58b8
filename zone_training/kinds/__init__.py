"""What made a hit: the network that the node runs, and the methods that stay on the host."""
