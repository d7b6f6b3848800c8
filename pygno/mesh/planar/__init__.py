"""Planar cases that were stored with a thickness."""
