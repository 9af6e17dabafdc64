"""File I/O on local disks and at fsspec URLs."""
