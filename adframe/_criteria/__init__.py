"""The criteria of a domain. They take and return arrays, and import no table library."""
