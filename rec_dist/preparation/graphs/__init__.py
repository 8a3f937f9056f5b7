"""Interactions and a knowledge graph, to users' lists and one collaborative graph."""
