"""`edge-train study`: the methods, cross-validated side by side on the same hits."""
