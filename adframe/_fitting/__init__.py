"""The stages of a fit, for a table in memory, a stream or a cluster."""
