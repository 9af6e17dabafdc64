"""The statistics of the batch gate, and the limits that past batches set on them."""
