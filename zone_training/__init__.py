"""Host tools: simulation, training and layout checks."""
