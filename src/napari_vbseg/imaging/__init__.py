"""What every solver shares: validation, blur, noise and compiled building blocks.

Past validation every array is 3-D, (Z, Y, X); a 2-D image is one plane.
"""
