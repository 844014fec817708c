"""Switched ARX models."""
