"""What every layer needs: array types, input checks, steps, notes and safe writes.

Past validation every array is 3-D, (Z, Y, X); a 2-D image is one plane.
"""
