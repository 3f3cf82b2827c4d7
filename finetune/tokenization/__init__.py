"""Words to subwords to windows to packed batches, and back."""
