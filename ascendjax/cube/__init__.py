"""What the cube, the chip's matrix unit, does whichever operator asks.

Two records stand between an operator and everything that judges it. A `CubeMode` says in which
types the cube works. A `Contraction` says which products each output adds up. `reference` computes
the true sums from those two alone.
"""
