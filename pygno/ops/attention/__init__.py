"""Softmax attention, over whole samples and over balls."""
