"""A prior or a channel as a weight on one unknown, cut into pieces that can be integrated."""
