"""Trains the subword models of a build from word counts."""
