"""The immutable result of a fit."""
