"""Batch methods for linear models."""
