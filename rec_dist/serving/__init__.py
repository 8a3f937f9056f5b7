"""Scoring with a trained run."""
