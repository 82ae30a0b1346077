"""Tiling files of every kind, lists of layers to tile, and users' measurements of tilings."""
