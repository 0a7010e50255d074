"""Balls in fixed point, with one exponent for a whole tensor: the quick way to enclose a network's large tensors.

Precision follows the radii: a result keeps the digits down to a little below its largest radius, and no more. So only
where operands are exact does a step need to be told how many `bits` to keep. Sizes and places are chosen by guesses.
A bad guess widens a result or raises `OutOfReach`, and is never unsound.
"""
