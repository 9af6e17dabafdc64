"""Row scores, output columns and explanations for a fitted state."""
