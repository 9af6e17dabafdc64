"""The saved format of a domain."""
