"""Nonlinear models and controllers."""
