"""Tiling files (JSON, the binary struct and logs), and lists of layers to tile."""
