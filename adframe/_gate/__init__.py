"""Batch statistics, and the checks that accept or reject a batch."""
