"""Ranking items for users from their interactions and a knowledge graph."""
