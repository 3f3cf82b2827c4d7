"""Models of counts and linear weights. Nothing here imports torch."""
