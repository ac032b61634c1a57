"""The rows of the array that G-AMP keeps for the variables, and of the one for the sums."""

VALUE, SPREAD = 0, 1  # a and v; or g and -dg/domega.
FIELD, WIDTH = 2, 3  # B and A; or omega and V.
PRODUCT, SQUARES = 4, 5  # The matrix times the other side's values; its squares times the spreads.
PROFILE = 6  # This side's factor in the variance of an entry.
LEVER = 7  # This side's factor in the mean of an entry.
FLOOR = 8  # The least V at which a channel is integrated.
REACTION = 9  # The Onsager term in B.
ROWS = 10
